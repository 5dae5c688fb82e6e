"""The numbers of each code version.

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
from support.studies import ROOT, run_in_process, small_config, small_separability

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.papers.entanglement.tables import read_tables
from shortcut_probe.papers.separability.config import EVALUATION_SETS
from shortcut_probe.pipeline.registry import SHORTCUTS, STAGES
from shortcut_probe.pipeline.store.arrays import read_predictions, read_states
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.training.registry import METHODS

GOLDEN = ROOT / "tests/golden.json"
# Two store no numbers, and pixels vary with the fonts: tests/papers checks what the figures draw.
WITHOUT_NUMBERS = ("fetch_model", "check_method", "figures")
SIGNALS = pl.col("metric").is_in(["cdre", "null_p95", "cka", "head_sensitivity"])
HELD_OUT = pl.col("set").is_in(["repair", "validation"])  # the repair stage's numbers cover these
VERSIONS = {("stage", name): stage.version for name, stage in STAGES.items()} | {
    (kind, name): entry.version
    for kind, table in (
        ("source", SOURCES),
        ("set", EVALUATION_SETS),
        ("shortcut", SHORTCUTS),
        ("method", METHODS),
    )
    for name, entry in table.items()
}


def spread(states, concept, shortcut):
    return states[concept == shortcut].std()


@pytest.fixture(scope="module")
def plans(tiny_model, data_dir, tmp_path_factory):
    experiments = {
        "methods": {
            "source": "sst2",
            "methods": list(METHODS),
            "sizes": {"validation": 20},
            "refit": {"C": 0.01},
        },
        "prefix": {
            "source": "synthetic",
            "shortcuts": "speaker_prefix",
            "own_metrics": {"spread": f"{__name__}:spread"},
        },
        "overlap": {"source": "mnli", "shortcuts": "lexical_overlap"},
    }
    results = tmp_path_factory.mktemp("results")
    shared = {"data_dir": data_dir, "results_dir": results}
    separability = {
        "nli": {"selections": "balanced", "project": "hans", "sizes": {"eval": 60}},
        "few": {"evaluate": "hans", "repair": {"challenge": "hans", "labels": 16, "draws": 1}},
        "snli": {"source": "snli", "evaluate": "snli"},
        "qqp": {"source": "qqp"},
    }
    return [
        run_in_process(small_config(tiny_model("llama"), experiments=experiments, **shared)),
        run_in_process(small_separability(tiny_model("bert"), name="ls", experiments=separability, **shared)),
    ]


def digest(table):
    return hashlib.sha256(json.dumps(table.rows()).encode()).hexdigest()[:16]


def sample(values):
    """A few values from all over an array."""
    flat = np.asarray(values, dtype=float).ravel()
    return flat[np.linspace(0, len(flat) - 1, 8).astype(int)].round(5).tolist()


def losses(job):
    return sample(pl.read_parquet(job.path("losses.parquet")).select(pl.sum_horizontal(pl.exclude("step"))))


def logits(job):
    return sample(read_predictions(job.path(""))["logits"].to_list())


MEASURES = {
    "fetch_data": lambda job: digest(read_rows(job.path(""))),
    "check": lambda job: str([read_manifest(job.path(""))[fact] for fact in ("decoder", "packed")]),
    "dataset": lambda job: digest(read_rows(job.path("")).filter(~HELD_OUT).drop("concept")),
    "training_set": lambda job: digest(read_rows(job.path(""))),
    "evaluation_set": lambda job: digest(read_rows(job.path(""))),
    "separability": lambda job: sample(pl.read_parquet(job.path("metrics.parquet"))["value"].drop_nulls()),
    "bag_of_words": lambda job: sample(pl.read_parquet(job.path("metrics.parquet"))["value"]),
    "project": lambda job: sample(read_manifest(job.path(""))["explained"]),
    "finetune": losses,
    "repair": logits,
    "few_labels": lambda job: sample(pl.read_parquet(job.path("curves.parquet")).drop("set", "seconds")),
    "extract_pretrained": lambda job: logits(job) + sample(read_states(job.path(""), 0, np.arange(9), 2)),
    "extract_snapshots": lambda job: logits(job) + sample(read_states(job.path(""), 4, np.arange(9), 2)),
    "extract_final": logits,
    "probe": lambda job: sample(pl.read_parquet(job.path("metrics.parquet")).filter(SIGNALS)["value"]),
    "own_metric": lambda job: sample(pl.read_parquet(job.path("metrics.parquet"))["value"]),
    # Without the methods that are newer than the recorded numbers, and have their own entries.
    "aggregate": lambda job: sample(
        read_tables(job.path(""))
        .runs.remove(pl.col("method").is_in(["counterfactual", "logit_adjustment"]))
        .select("gap", "cdre_applied")
    ),
}


def measure(plans, kind, name):
    jobs = [job for plan in plans for job in plan.jobs()]
    if kind == "stage":
        return MEASURES[name](next(job for job in jobs if job.stage == name))
    stage = {"set": "evaluation_set", "source": "fetch_data", "shortcut": "dataset", "method": "finetune"}[
        kind
    ]
    stage = "repair" if kind == "method" and METHODS[name].refits else stage
    for job in (job for job in jobs if job.stage == stage):
        setting = job.settings[kind]
        if (setting if kind in ("source", "set") else setting["name"]) == name:
            return MEASURES[stage](job)
    pytest.fail(f"No experiment in this file uses the {kind} {name}.")


def recorded(entry, found):
    golden = json.loads(GOLDEN.read_text())
    if entry not in golden and os.environ.get("UPDATE_GOLDEN"):
        golden[entry] = found
        lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(golden.items())]
        GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return golden[entry]


@pytest.mark.parametrize(("kind", "name"), [key for key in VERSIONS if key[1] not in WITHOUT_NUMBERS])
def test_a_version_keeps_its_numbers(plans, kind, name):
    found = measure(plans, kind, name)
    assert found == pytest.approx(recorded(f"{kind} {name} {VERSIONS[kind, name]}", found), abs=2e-3)
