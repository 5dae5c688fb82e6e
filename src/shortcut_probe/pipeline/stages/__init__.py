"""What a job does in each stage. `pipeline/rows/` and `pipeline/measures/` have the other stages.

A stage is a function that `pipeline/registry.py` names. It takes a job and its settings, writes its files
into the job's folder, and returns the *facts* that go into the folder's manifest.

    __main__        runs one job, with its lock, its log and its manifest
    fetch           brings a model or a source into the cache
    check           tests a model before any training; `check_cue` is its test of the cue
    check_method    tries a user's own training method
    finetune        trains one run; `in_memory` does the run's extractions as it trains
    extract         stores a model's hidden states and predictions
    intervene       scores a model with a direction erased from one layer
    report          makes a study's tables and figures; `drawing` draws them
    stamp           clears another config's tables and figures from a study's folder
    opening         loads a job's model and tokenizer; `prompting` opens one that answers a prompt
    machine         deals with the GPUs and with SLURM's time limit
    scratch         has a run work on its node's own disk
"""
