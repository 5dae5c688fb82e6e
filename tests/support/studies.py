"""Configs of small studies, made-up data in the real data sets' form, and a quick way to run a study."""

import random
from pathlib import Path

import polars as pl

from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.manifest import MANIFEST

ROOT = Path(__file__).parents[2]


def small_config(model, **overrides):
    """Return the config of an entanglement study with one run of eight steps. Keywords replace whole keys."""
    return {
        "name": "small",
        "models": [{"id": str(model), "name": "tiny"}],
        "ratios": [0.9],
        "precision": "fp32",
        "sizes": {"train": 40, "eval": 20, "track": 8, "probe": 20, "pool": 20},
        "training": {"epochs": 2, "batch_size": 6, "accumulation": 2, "learning_rate": 3e-3},
        "snapshots": {"count": 2},
        "probe": {"permutations": 4},
        "cdre": {"warmup_steps": 2, "refit_every": 3},
    } | overrides


def run_in_process(config, until="aggregate"):
    """Run a study's stages in order up to `until`, and return its plan.

    This saves Snakemake's start-up cost for each job. A job that is in the cache is skipped, but the tables
    and figures are always made again, since their folders are not named by a key.
    """
    plan = Plan(config)
    for stage in STAGES:
        for job in plan.jobs(stage):
            if job is plan.partial:
                continue
            if stage in ("aggregate", "figures") or not job.path(MANIFEST).exists():
                run_job(job)
        if stage == until:
            return plan


def sentences(rows, seed):
    """Return made-up rows in SST-2's form: lower case, with a space at the end."""
    rng = random.Random(seed)
    labels = [int(rng.random() < 0.55) for _ in range(rows)]
    words = ("dull", "fine")
    texts = [f"{words[label]} film {seed} x{index} . " for index, label in enumerate(labels)]
    return pl.DataFrame({"sentence": texts, "label": labels})


def pairs(rows, seed):
    """Return made-up rows in MNLI's form, with every degree of overlap under every label."""
    rng = random.Random(seed)
    table = []
    for index in range(rows):
        label = rng.randrange(3)
        shared = rng.randrange(5)  # how many of the hypothesis's four words are in the premise
        words = ["a", "b", "c", "d"][:shared] + ["w", "x", "y", "z"][shared:]
        table.append((f"A b, c d {seed} {index}.", " ".join(words) + "!", label))
    return pl.DataFrame(table, schema=["premise", "hypothesis", "label"], orient="row")


def hans(rows):
    """Return made-up rows in HANS's form: twelve subcases, each with a word of its own and one label."""
    subcases = [index % 12 for index in range(rows)]
    nouns = [letter * 3 for letter in "abcdefghijkl"]
    heuristics = ("lexical_overlap", "subsequence", "constituent")
    return pl.DataFrame(
        {
            "premise": [f"The {nouns[subcase]} saw {index}." for index, subcase in enumerate(subcases)],
            "hypothesis": [f"It saw {index % 7}." for index in range(rows)],
            "label": [subcase % 2 for subcase in subcases],
            "heuristic": [heuristics[subcase // 4] for subcase in subcases],
            "subcase": [f"case{subcase}" for subcase in subcases],
        }
    )


def paraphrases(rows, seed, stem):
    """Return made-up rows in the form of QQP or PAWS: two labels, and the texts `{stem}1` and `{stem}2`."""
    table = pairs(rows, seed).with_columns(pl.col("label") % 2)
    return table.rename({"premise": f"{stem}1", "hypothesis": f"{stem}2"})


def small_separability(model, **overrides):
    """Return the config of a separability study with one run of nine steps. Keywords replace whole keys."""
    return {
        "name": "small",
        "analysis": "separability",
        "models": [{"id": str(model), "name": "tiny"}],
        "precision": "fp32",
        "sizes": {"train": 90, "project": 50},
        "tokens": {"eval_length": 128},
        "training": {"epochs": 1, "batch_size": 10, "learning_rate": 3e-3},
    } | overrides


def write_data_dir(folder):
    """Fill the folder with made-up splits of the real data sets, for a config's `data_dir`, and return it."""
    files = {
        "sst2/train": sentences(600, 0),
        "sst2/validation": sentences(40, 1),
        "sst2/test": sentences(30, 2),
        "mnli/train": pairs(1500, 3),
        "mnli/validation_matched": pairs(300, 4),
        "mnli/validation_mismatched": pairs(240, 5),
        "snli/train": pairs(200, 6),
        "snli/validation": pairs(90, 7),
        "sick/train": pairs(40, 8),
        "sick/validation": pairs(10, 9),
        "sick/test": pairs(40, 10),
        "stress_test/numerical": pairs(80, 11),
        "hans/validation": hans(360),
        "qqp/train": paraphrases(200, 12, "question"),
        "qqp/validation": paraphrases(60, 13, "question"),
        "paws/train": paraphrases(70, 14, "sentence"),
    }
    for name, table in files.items():
        table.write_parquet(folder / f"{name}.parquet", mkdir=True)
    return folder
