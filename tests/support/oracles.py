"""What a study's numbers should be by plain transformers, and its Markdown tables as a reader sees them."""

from functools import cache

import numpy as np
import polars as pl
import torch
from safetensors.torch import load_file
from scipy import stats
from support.studies import run_in_process
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.artefacts import read_rows

ENCODERS = ("bert", "roberta", "distilbert")


def run_saved(config, until="aggregate"):
    """Run a study with its jobs saved, as Snakemake does. A run's texts are found through those files."""
    Plan(config).save()
    return run_in_process(config, until)


@cache
def _open(checkpoint, head):
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint).eval()
    if head:
        assert not model.load_state_dict(load_file(head), strict=False).unexpected_keys
    return model, AutoTokenizer.from_pretrained(checkpoint)


@torch.no_grad()
def plain_outputs(checkpoint, rows, head=None):
    """Return an encoder's outputs for rows with `text` and `text_pair`, and the batch's attention mask."""
    model, tokenizer = _open(checkpoint, head)
    assert model.config.model_type in ENCODERS
    columns = [name for name in ("text", "text_pair") if name in rows and rows[name].count()]
    batch = tokenizer(*(rows[name].to_list() for name in columns), padding=True, return_tensors="pt")
    return model(**batch, output_hidden_states=True), batch["attention_mask"]


def plain_answers(run, rows):
    """Return the names of the labels that a run's checkpoint gives the rows. A refit gets its own head."""
    checkpoint = run.folders["run"] / "checkpoint"
    head = run.folders["repair"] / "head.safetensors" if "repair" in run.folders else None
    outputs, _ = plain_outputs(checkpoint, rows, head)
    names = _open(checkpoint, head)[0].config.id2label
    return np.array([names[int(output)] for output in outputs.logits.argmax(1)])


def plain_correct(run, rows):
    """Return whether each answer is right. The label "non-entailment" takes any answer but entailment."""
    answers = plain_answers(run, rows)
    labels = rows["label"].to_numpy()
    return np.where(labels == "non-entailment", answers != "entailment", answers == labels)


def plain_accuracy(run, rows):
    """Return the accuracy in percent of a run's checkpoint on rows whose labels are names."""
    return 100 * plain_correct(run, rows).mean()


def input_rows(plan, run, role, name, labels):
    """Return the set of this name among the rows that the run's job in a role was given.

    `labels` has the name of each label's number.
    """
    job = plan.job_in(run.folders[role])
    rows = read_rows(job.input("dataset")).filter(set=name)
    return rows.with_columns(pl.col("label").replace_strict(dict(enumerate(labels))))


def mean_and_interval(values, sign=""):
    """Return the values' mean and the half-width of its 95% t interval, as a table should print them."""
    mean = f"{np.mean(values):{sign}z.1f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def markdown_tables(path):
    """Return each table of a Markdown file, as a list of rows that map the headings to the cells."""
    tables = []
    for block in path.read_text(encoding="utf-8").split("\n\n"):
        lines = [line.strip("|").split("|") for line in block.splitlines() if line.startswith("|")]
        if lines:
            header, _, *rows = ([cell.strip() for cell in line] for line in lines)
            tables.append([dict(zip(header, row, strict=True)) for row in rows])
    return tables
