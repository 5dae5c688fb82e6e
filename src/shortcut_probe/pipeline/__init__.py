"""From a study's config to its cached jobs. Planning is light on purpose: every Snakemake start does it.

`workflow/rules/main.smk` shows the chain of stages. Each part below imports only from those after it:

    execution, stored_study    running a study through Snakemake; opening a finished one in a notebook
    stages                     running a job; the stages that fetch, train, extract and report
    estimates                  the time, memory and disk that a study will need
    locks, project             sharing a cache between studies; the files that `init` writes
    plan                       from a config to every job
    runs                       from an experiment to its runs and their jobs
    analysis, early_snapshots  what a paper must provide; which snapshots need fp32
    rows, measures             the stages that choose rows; those that measure stored states
    graph, own_parts           adding jobs; a user's own methods and metrics
    keys                       what stands for a model, a source or a user's code in a key
    store                      the files in the cache
    settings, config           what a stage is told; what the user writes
    job, registry              one job; the list of stages
"""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]  # the folder of shortcut_probe
# The folder with our Snakefile, workflow/ and envs/. A wheel holds a copy; a checkout has them at its root.
PACKAGED_PROJECT = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]
