"""The workflow, which a project's Snakefile includes. This is its chain of stages:

    prepare.smk     fetch_model, fetch_data                       get the models and the sources
                    check                                         test that each model can do its task
                    training_set, evaluation_set, dataset         choose the rows
                    check_method                                  try a user's own training method
    finetune.smk    finetune                                      train each run
    extract.smk     extract_pretrained, extract_snapshots,        store hidden states and predictions
                    extract_final
                    intervene                                     score again without the cue's direction
    probe.smk       probe, own_metric, repair, conflict,          measure the stored states
                    separability, bag_of_words, project, few_labels
    report.smk      aggregate                                     make the tables
                    figures                                       draw the figures and the report

Until the tables, each job writes one folder, results/cache/<stage>/<key>. The key ends in a hash of all the
settings that change the result, so studies share whatever they have in common. A job writes its manifest.json
last, which marks the folder as whole.

`Plan`, in shortcut_probe/pipeline/plan.py, turns the config into jobs. The rules only connect them: each runs
the function that the registry names for its stage, on the settings that the plan saved for the key.

A project's own rules share their names with these files, so our variables start with an underscore.
"""

import sys
from functools import partial as _partial

from snakemake.utils import min_version

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.files import check_config_file
from shortcut_probe.pipeline.execution.run_files import run_files as _run_files
from shortcut_probe.pipeline.execution.wiring import Wiring

min_version("9.27")

if not workflow.modifier.is_main_snakefile():
    sys.exit(
        "Error: shortcut-probe cannot be used as a `module`, because Snakemake skips a module's `onstart`, "
        "which prepares the jobs. Write `include: shortcut_probe.SNAKEFILE` in your main Snakefile instead."
    )

try:
    # --configfile merges into the config that is loaded here, so the default study would leak into others.
    if not workflow.overwrite_configfiles:
        check_config_file(Path("config.yaml"))

        configfile: "config.yaml"

    _study = Wiring(workflow, config)
except UserError as error:
    sys.exit(f"Error in the config: {error}")

_plan = _study.plan  # every job of the study
_inputs = _study.inputs  # the files that a job waits for
_submissions = _study.submissions  # what a job asks a cluster for
_cache = _plan.results / "cache"

# For a project's own rules: see docs/extending.md.
run_files = _partial(_run_files, _plan)


wildcard_constraints:
    key=r"[\w.-]+",


# The profile allows one `turn` in each submission, so the jobs of a group run one after another.
resource_scopes:
    turn="local",


rule study:
    """Make the whole study: its tables, its figures and its report."""
    input:
        _plan.table_files,
        _plan.figure_files,


rule tables:
    """Make the study's tables, and no figures."""
    input:
        _plan.table_files,


rule fetch:
    """Download every model and source, so that the rest of the study needs no network."""
    input:
        _inputs.downloads(),


include: "prepare.smk"
include: "finetune.smk"
include: "extract.smk"
include: "probe.smk"
include: "report.smk"


onstart:
    _study.on_start()


onsuccess:
    _study.on_success()


onerror:
    _study.on_error()
