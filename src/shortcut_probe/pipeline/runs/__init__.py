"""From a study's experiments to their runs, and to the cached jobs that each run needs.

A *run* is a model, its training rows, a method and a seed. It is scored on the experiment's evaluation sets.
If it has a *cue*, it is also scored on that cue's *views*, and probed for the cue.

    grid          lists an experiment's runs, and adds the jobs of each
    task          what all runs of an experiment share: the labels and the evaluation sets
    cue_rows      the sets of rows that one cue and seed have
    weights       a model before, during or after training
    training      the job that trains a run
    cue_scores    what is measured of a run with a cue
    set_scores    what is measured of a run on the evaluation sets
    run_settings  the config keys that apply to one run

A job's cache key is a hash of its settings, so whatever these modules put into settings decides what is
computed again. The tables find a run's jobs by their *roles*:

    run                               fine-tunes the model
    training_set, dataset             choose natural training rows, and find the cue in them
    held_out                          scores the validation rows, to choose among candidate settings
    repair                            fits a new last layer, for a method that is such a *refit*

    untuned, snapshots                store the states of the probe rows before and during training
    MEASURE:untuned, MEASURE:snapshots    CDRE, as "probe", or a user's metric on those states
    probe:random                      CDRE of the final model, for random labels
    intervention                      scores the views with the cue's direction erased from a layer
    final                             scores the final model on the views
    views, conflict, untuned_conflict     the final states of the views, their LS, and its untuned control

    rows:SET                          an evaluation set
    final:SET, separability:SET       the final model's states and predictions on it, and their LS
    repair:SET                        a refit's predictions on it
    untuned:SET, words:SET            the controls: LS before fine-tuning, and LS from a bag of words
    snapshots:sets, dynamics, start:SET   states during training, their LS, and LS at step 0
    projection, untuned_projection    a PCA of the states, after and before fine-tuning
    few_labels                        the head, refitted on a few challenge labels

LS (linear separability) is the accuracy of a linear probe for the label. A role that ends in "@" and a step
belongs to one checkpoint of a model that the study does not train.
"""
