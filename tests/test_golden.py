"""The golden numbers: what each version of a stage, data set, shortcut and method gives in two small studies.

A cached artefact is reused for as long as its versions stay the same. So if a test here fails, the maths
has changed: raise the version in its registry, then add its numbers to golden.json with
`UPDATE_GOLDEN=1 pytest tests/test_golden.py`. That adds new versions and never changes a recorded one.
"""

import hashlib
import json
import os

import numpy as np
import polars as pl
import pytest
from support.recordings import write_recording
from support.studies import ROOT, run_in_process, small_config, small_separability

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.papers.entanglement.tables import read_tables
from shortcut_probe.pipeline.config.evaluation_sets import EVALUATION_SETS
from shortcut_probe.pipeline.registry import SHORTCUTS, STAGES
from shortcut_probe.pipeline.store.arrays import read_predictions, read_states
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.training.registry import METHODS

GOLDEN = ROOT / "tests/golden.json"
# The first two stages store no numbers. A figure's pixels vary with the fonts, so tests/papers checks those.
WITHOUT_NUMBERS = ("fetch_model", "check_method", "figures")
# The rows of a probe job's metrics that are recorded.
SIGNALS = pl.col("metric").is_in(["cdre", "null_p95", "cka", "head_sensitivity"])
HELD_OUT = pl.col("set").is_in(["repair", "validation"])  # the repair stage's numbers cover these
RANDOM_LABELS = pl.col("set").str.starts_with("random_")  # the entry for CDRE's control covers these
WITH_POOL = ["baseline", "pooled"]  # a pool is drawn only if a method uses it
REGISTRIES = {
    "stage": STAGES,
    "source": SOURCES,
    "set": EVALUATION_SETS,
    "shortcut": SHORTCUTS,
    "method": METHODS,
}
# The (kind, name) of every registered part that golden.json has numbers for.
PARTS = [
    (kind, name) for kind, registry in REGISTRIES.items() for name in registry if name not in WITHOUT_NUMBERS
]
# The stage whose output shows what a part of each kind does.
STAGE_OF_KIND = {"set": "evaluation_set", "source": "fetch_data", "shortcut": "dataset", "method": "finetune"}


def spread(states, concept, shortcut):
    """Return a number from the hidden states. It stands for a user's own metric."""
    return states[concept == shortcut].std()


@pytest.fixture(scope="module")
def jobs(tiny_model, data_dir, tmp_path_factory):
    """Run a study of each paper, which together use every registered part, and return their finished jobs."""
    entanglement = {
        "methods": {
            "source": "sst2",
            "methods": list(METHODS),
            "sizes": {"validation": 20},
            "refit": {"C": 0.01},
        },
        "prefix": {
            "source": "synthetic",
            "shortcuts": "speaker_prefix",
            "methods": WITH_POOL,
            "own_metrics": {"spread": f"{__name__}:spread"},
        },
        "overlap": {"source": "mnli", "shortcuts": "lexical_overlap", "methods": WITH_POOL},
    }
    results = tmp_path_factory.mktemp("results")
    shared = {"data_dir": data_dir, "results_dir": results}
    separability = {
        "nli": {"selections": "balanced", "project": "hans", "sizes": {"eval": 60}},
        "few": {"evaluate": "hans", "repair": {"challenge": "hans", "labels": 16, "draws": 1}},
        "snli": {"source": "snli", "evaluate": "snli"},
        "qqp": {"source": "qqp"},
    }
    configs = [
        small_config(tiny_model("llama"), experiments=entanglement, **shared),
        small_separability(tiny_model("bert"), name="ls", experiments=separability, **shared),
    ]
    return [job for config in configs for job in run_in_process(config).jobs()]


def digest(table):
    """Return a short hash of a table's rows."""
    text = json.dumps(table.rows())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sample(values):
    """Return eight evenly spaced values of an array, rounded."""
    flat = np.asarray(values, dtype=float).ravel()
    positions = np.linspace(0, len(flat) - 1, 8).astype(int)
    return flat[positions].round(5).tolist()


def rows(job):
    """Return the labelled texts that a job wrote."""
    return read_rows(job.path(""))


def metrics(job):
    """Return the table of metrics that a job wrote, whose numbers are in the column `value`."""
    return pl.read_parquet(job.path("metrics.parquet"))


def losses(job):
    """Return a sample, over a run's steps, of the sum of all that it logged at the step."""
    table = pl.read_parquet(job.path("losses.parquet")).drop("step")
    return sample(table.sum_horizontal())


def logits(job):
    """Return a sample of the logits that a job predicted."""
    predictions = read_predictions(job.path(""))
    return sample(predictions["logits"].to_list())


def logits_and_states(job, step):
    """Return a sample of a job's logits, and then of its first nine rows' states in layer 2 at this step."""
    states = read_states(job.path(""), step, np.arange(9), 2)
    return logits(job) + sample(states)


def model_facts(job):
    """Return, as text, whether a check found the model to be a decoder, and whether it can pack examples."""
    manifest = read_manifest(job.path(""))
    return str([manifest["decoder"], manifest["packed"]])


def run_scores(job):
    """Return a sample of the study's table of runs.

    It leaves out the runs that are newer than the recorded numbers. Their methods have entries of their own.
    """
    runs = read_tables(job.path("")).runs
    is_newer = pl.col("method").is_in(["counterfactual", "logit_adjustment"])
    is_only_for_its_pool = (pl.col("method") == "pooled") & (pl.col("experiment") != "methods")
    return sample(runs.remove(is_newer | is_only_for_its_pool).select("gap", "cdre_applied"))


# For each stage, the function that turns one of its finished jobs into what golden.json records.
MEASURES = {
    "fetch_data": lambda job: digest(rows(job)),
    "check": model_facts,
    "dataset": lambda job: digest(rows(job).filter(~HELD_OUT, ~RANDOM_LABELS).drop("concept")),
    "training_set": lambda job: digest(rows(job)),
    "evaluation_set": lambda job: digest(rows(job)),
    "separability": lambda job: sample(metrics(job)["value"].drop_nulls()),
    "conflict": lambda job: sample(metrics(job)["value"].drop_nans()),
    "intervene": logits,
    "bag_of_words": lambda job: sample(metrics(job)["value"]),
    "project": lambda job: sample(read_manifest(job.path(""))["explained"]),
    "finetune": losses,
    "repair": logits,
    "few_labels": lambda job: sample(pl.read_parquet(job.path("curves.parquet")).drop("set", "seconds")),
    "extract_pretrained": lambda job: logits_and_states(job, step=0),
    "extract_snapshots": lambda job: logits_and_states(job, step=4),
    "extract_final": logits,
    "probe": lambda job: sample(metrics(job).filter(SIGNALS)["value"]),
    "own_metric": lambda job: sample(metrics(job)["value"]),
    "aggregate": run_scores,
}


def first_job_using(jobs, kind, name):
    """Return the first job whose output shows what this registered part does."""
    if kind == "stage":
        return next(job for job in jobs if job.stage == name)
    is_refit = kind == "method" and METHODS[name].refits
    stage = "repair" if is_refit else STAGE_OF_KIND[kind]
    for job in jobs:
        if job.stage == stage:
            setting = job.settings[kind]
            used_name = setting if kind in ("source", "set") else setting["name"]
            if used_name == name:
                return job
    pytest.fail(f"No experiment in this file uses the {kind} {name}.")


def recorded(entry, measured):
    """Return an entry of golden.json. With UPDATE_GOLDEN set, a missing entry is first added as measured."""
    golden = json.loads(GOLDEN.read_text())
    if entry not in golden and os.environ.get("UPDATE_GOLDEN"):
        golden[entry] = measured
        write_recording(GOLDEN, dict(sorted(golden.items())))
    return golden[entry]


@pytest.mark.parametrize(("kind", "name"), PARTS)
def test_a_version_keeps_its_numbers(jobs, kind, name):
    job = first_job_using(jobs, kind, name)
    measured = MEASURES[job.stage](job)
    version = REGISTRIES[kind][name].version
    expected = recorded(f"{kind} {name} {version}", measured)
    assert measured == pytest.approx(expected, abs=2e-3)


def test_the_random_labels_keep_their_numbers(jobs):
    job = next(job for job in jobs if job.stage == "probe" and job.settings["permutations"] == 1)
    measured = sample(metrics(job).filter(metric="cdre")["value"])
    assert measured == pytest.approx(recorded("control random labels 1", measured), abs=2e-3)
