"""The files that jobs leave in the cache, and how to read them. Nothing here needs torch.

An *artefact* is the folder that one job writes, `results/cache/<stage>/<key>`.

    manifest          the record in every artefact, which also marks it as finished
    arrays            the file formats of hidden states, predictions and other tables
    artefacts         how a job finds the rows, the cue and the model among its inputs
    sources           reading a data set into the form that the cache holds
    handover          what a training job leaves for later jobs to pick up
    model_size        a model's size, from the headers of its files
    planned_runs      a run as a study plans it, and how to find one
    stored_run        all that one run has stored, for the tables and for notebooks
    study_tables      how a study's tables hold a run that several experiments share
    study_folder      the tables that one study has stored, which need no cache
    combined_studies  several studies, read as one
"""
