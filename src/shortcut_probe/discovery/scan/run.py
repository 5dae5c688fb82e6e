"""Scanning one labelled file for the cues that predict its label.

A *finding* is such a cue, with its label and its statistics. A *leak* is a column that gives the label away.
A word's *suspicion* runs from 0 to 1, and is high if words of similar meaning do not predict the label.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.embeddings import NoWordVectors
from shortcut_probe.cues.text.meaning import Meaning
from shortcut_probe.cues.text.tokens import display_form
from shortcut_probe.data.reading.labelled import LabelledFile, for_target, other_columns
from shortcut_probe.data.repeats import TEXT_COLUMNS, DistinctRows
from shortcut_probe.discovery.scan.matrix import cue_blocks
from shortcut_probe.discovery.scan.ranking import Finding, rank_cues
from shortcut_probe.errors import listed

MAX_BYTES = 100_000_000  # of text; beyond this, a random sample of the rows is scanned
MAX_TARGETS = 30  # how many labels of a multi-label file are scanned
EXAMPLES = 2  # rows that are shown for each finding
LEAK_ERROR_SHARE = 0.02  # a leak makes at most this share of the errors of guessing the commonest label
LEAK_ROWS_PER_VALUE = 5  # at least, on average; a column of ids would otherwise tell every label
BASELINE_ROWS = 20_000  # the most rows that the one-field baseline uses


@dataclass(frozen=True)
class Scan:
    """The findings of one scan, and the rows that they were counted in."""

    file: LabelledFile
    rows: pl.DataFrame  # the rows that were scanned: without duplicates, and perhaps a sample
    labels: np.ndarray  # [rows]: each row's index into `label_names`
    findings: list[Finding]  # the best first
    distinct: DistinctRows  # all of the file's rows without duplicates
    leaks: list[str]  # the names of the columns that give the label away
    _meanings: dict[str, Meaning | None] = field(default_factory=dict)  # the cache of `meaning`

    @cached_property
    def label_names(self) -> list[str]:
        """Return the file's labels, in the order that `labels` and each finding's label refer to."""
        return list(self.file.labels)

    @cached_property
    def corpus(self) -> Corpus:
        """Return a shuffled sample of the file, with its vocabulary. A rare label may be missing from it."""
        return Corpus(self.distinct.rows)

    def meaning(self, field: str) -> Meaning | None:
        """Return the word vectors' view of a text field, or None if there can be none.

        That is so if the sample has only one label, or if the vectors cannot be downloaded. A scan gives no
        verdict, so it can do without them. A failed download is not tried again.
        """
        if len(self.corpus.label_names) < 2:
            return None
        if field not in self._meanings:
            self._meanings[field] = None
            with suppress(NoWordVectors):
                self._meanings[field] = self.corpus.meaning(field)
        return self._meanings[field]

    @property
    def lacks_word_vectors(self) -> bool:
        """Return whether `meaning` needed the word vectors and could not download them."""
        return None in self._meanings.values()

    def describe(self, finding: Finding) -> dict[str, Any]:
        """Return a finding as an entry of `cues` in the scan's JSON. Shares run from 0 to 1."""
        cue = finding.cue
        size = len(finding.rows)
        label_rows = int(np.sum(self.labels == finding.label))
        share_with = finding.hits / size
        share_without = (label_rows - finding.hits) / (len(self.rows) - size)
        description: dict[str, Any] = {
            "name": cue.name(self.file.text_columns),
            "cue": cue.spec(len(self.file.text_columns) > 1),
            "kind": cue.kind,
            "type": cue.type,
            "label": self.label_names[finding.label],
            "coverage": round(size / len(self.rows), 6),
            "rows": size,
            "share_with": round(share_with, 4),
            "share_without": round(share_without, 4),
            "effect": round(share_with - share_without, 4),
            "z": round(finding.z, 2),
            "p": float(f"{finding.p:.3g}"),
            "suspicion": self._suspicion(finding),
        }
        if cue.is_group:
            # A column has no terms, so it gets the words that best tell its rows from the others.
            terms = cue.terms or self.corpus.lexicon("text").distinctive_words(cue.detect(self.corpus.rows))
            description["terms"] = [display_form(term) for term in terms]
        return description | {"examples": self._examples(finding)}

    def _suspicion(self, finding: Finding) -> float | None:
        """Return a word's suspicion. None stands for another kind of cue, or a word that cannot be judged."""
        label = self.label_names[finding.label]
        if finding.cue.kind != "word" or label not in self.corpus.label_names:
            return None
        meaning = self.meaning(finding.cue.field)
        if meaning is None:
            return None
        explanation = meaning.explain(finding.cue.terms, self.corpus.label_names.index(label))
        return round(explanation.suspicion, 3)

    def _examples(self, finding: Finding) -> list[dict[str, Any]]:
        """Return evenly spaced rows with both the cue and its label, and the spans where the cue shows."""
        agreeing = finding.rows[self.labels[finding.rows] == finding.label]
        positions = np.linspace(0, len(agreeing) - 1, EXAMPLES + 2).astype(int)[1:-1]
        examples = self.rows[agreeing[positions]].select("row", *TEXT_COLUMNS).to_dicts()
        return [row | {"spans": finding.cue.highlights(row["text"], row["text_pair"])} for row in examples]


def find_cues(file: LabelledFile, top: int) -> Scan:
    """Scan a file for its `top` best cues. Duplicate rows count once, and leaks are left out."""
    distinct = DistinctRows.from_rows(file.rows)
    leaks = leaks_in(distinct.rows)
    rows = distinct.rows.drop(other_columns(distinct.rows)[name] for name in leaks)
    size = sum(int(rows[column].str.len_bytes().cast(pl.Int64).sum()) for column in TEXT_COLUMNS)
    if size > MAX_BYTES:
        rows = rows.sample(fraction=MAX_BYTES / size, seed=0).sort("row")
    labels = label_indices(rows, file)
    findings = rank_cues(list(cue_blocks(rows)), labels, top)
    return Scan(file, rows, labels, findings, distinct, leaks)


def label_indices(rows: pl.DataFrame, file: LabelledFile) -> np.ndarray:
    """Return each row's label as its index among the labels of the file that the rows come from."""
    index_of = {name: index for index, name in enumerate(file.labels)}
    return rows["label"].replace_strict(index_of).to_numpy()


def scan_each_label(file: LabelledFile, top: int) -> list[Scan]:
    """Scan the commonest labels of a multi-label file, each against its absence.

    Only the cues that point at the label are kept, so each scan looks for twice as many as `top`. A label
    that every row has is skipped.
    """
    counts = file.labels
    targets = [name for name in counts if counts[name] < len(file.rows)]
    targets.sort(key=lambda name: -counts[name])
    scans = []
    for target in targets[:MAX_TARGETS]:
        scan = find_cues(for_target(file, target), 2 * top)
        findings = [finding for finding in scan.findings if scan.label_names[finding.label] == target]
        scans.append(replace(scan, findings=findings))
    return scans


def leaks_in(rows: pl.DataFrame) -> list[str]:
    """Return the names of the columns, besides the text and the label, that give the label away."""
    return [name for name, column in other_columns(rows).items() if _gives_label_away(rows, column)]


def _gives_label_away(rows: pl.DataFrame, column: str) -> bool:
    """Return whether guessing the commonest label of each of a column's values makes next to no errors."""
    counts = rows.group_by(column, "label").len()
    correct_by_value = counts.group_by(column).agg(pl.col("len").max())["len"]
    errors = len(rows) - correct_by_value.sum()
    errors_without_column = len(rows) - rows["label"].value_counts()["count"].to_numpy().max()
    has_few_values = len(correct_by_value) <= len(rows) / LEAK_ROWS_PER_VALUE
    return has_few_values and errors <= LEAK_ERROR_SHARE * errors_without_column


def leak_warning(columns: list[str]) -> str:
    """Return the sentences that warn the user about columns that give the label away."""
    return f"The column {listed(columns, 5)} gives the label away. That is a leak if a model ever sees it."


def one_field_baseline(scan: Scan) -> dict[str, Any] | None:
    """Return how well a bag of words predicts the label from each text of a pair alone.

    A task about two texts should need both. The accuracies, from 0 to 1, are measured on a held-out fifth of
    the rows, and rows with the same first text stay together. The result is None if the other four fifths
    have only one label.
    """
    from shortcut_probe.probes.separability import assign_folds
    from shortcut_probe.probes.words import predict_from_words, word_features

    sample = np.random.default_rng(0).permutation(len(scan.rows))[:BASELINE_ROWS]
    rows = scan.rows[sample]
    held_out = assign_folds(rows["text"].rank("dense").to_numpy(), 5, seed=0) == 0
    train_labels = scan.labels[sample][~held_out]
    test_labels = scan.labels[sample][held_out]
    if len(np.unique(train_labels)) < 2:
        return None
    accuracy = {}
    for column, name in zip(TEXT_COLUMNS, scan.file.text_columns, strict=True):
        features = word_features(rows[column].to_list())
        predicted = predict_from_words(features[~held_out], train_labels, features[held_out], C=0.1)
        accuracy[name] = round(float(np.mean(predicted == test_labels)), 4)
    majority = float(np.mean(test_labels == np.bincount(train_labels).argmax()))
    return {"accuracy": accuracy, "majority": round(majority, 4), "held_out_rows": len(test_labels)}
