"""What `shortcut-probe scan` finds in a labelled file."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.embeddings import NoWordVectors
from shortcut_probe.cues.marking import marked
from shortcut_probe.cues.meaning import Meaning
from shortcut_probe.cues.tokens import written
from shortcut_probe.data.reading.labelled import LabelledFile, other_columns
from shortcut_probe.data.reading.targets import for_target
from shortcut_probe.data.repeats import Distinct
from shortcut_probe.discovery.scan.candidates import families
from shortcut_probe.discovery.scan.ranking import Finding, rank_cues
from shortcut_probe.errors import listed

MAX_CHARACTERS = 100_000_000  # beyond this, a sample of the rows is scanned
BASELINE_ROWS = 20_000
EXAMPLES = 2
MAX_TARGETS = 30
LEAK_ERRORS = 0.02
GROUPS = ("topic", "column")


@dataclass(frozen=True)
class Scan:
    file: LabelledFile
    rows: pl.DataFrame  # those that were scanned
    labels: np.ndarray
    findings: list[Finding]
    distinct: Distinct
    leaks: list[str]  # columns that give the label away
    _meanings: dict[str, Meaning | None] = field(default_factory=dict)

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(self.distinct.rows)

    def meaning(self, field: str) -> Meaning | None:
        """A scan gives no verdict, so it can do without the word vectors."""
        if field not in self._meanings:
            self._meanings[field] = None
            with suppress(NoWordVectors):
                self._meanings[field] = self.corpus.meaning(field)
        return self._meanings[field]

    def suspicion(self, finding: Finding) -> float | None:
        """Of a word. None for another cue, or without word vectors."""
        cue, label = finding.cue, list(self.file.labels)[finding.label]
        if (
            cue.kind != "word"
            or label not in self.corpus.label_names
            or not (meaning := self.meaning(cue.field))
        ):
            return None
        return round(meaning.explain(cue.terms, self.corpus.label_names.index(label)).suspicion, 3)

    def _telling(self, finding: Finding) -> list[str]:
        return finding.cue.terms or self.corpus.lexicon("text").telling(finding.cue.detect(self.corpus.rows))

    def describe(self, finding: Finding) -> dict[str, Any]:
        agreeing = finding.rows[self.labels[finding.rows] == finding.label]
        shown = self.rows[agreeing[np.linspace(0, len(agreeing) - 1, EXAMPLES + 2).astype(int)[1:-1]]]
        others = len(self.rows) - len(finding.rows)
        share, elsewhere = (
            finding.hits / len(finding.rows),
            (int(np.sum(self.labels == finding.label)) - finding.hits) / others,
        )
        return {
            "name": finding.cue.name(self.file.text_columns),
            "cue": finding.cue.spec(len(self.file.text_columns) > 1),
            "kind": finding.cue.kind,
            "type": finding.cue.type,
            "label": list(self.file.labels)[finding.label],
            "coverage": round(len(finding.rows) / len(self.rows), 6),
            "rows": len(finding.rows),
            "share_with": round(share, 4),
            "share_without": round(elsewhere, 4),
            "effect": round(share - elsewhere, 4),
            "z": round(finding.z, 2),
            "p": float(f"{finding.p:.3g}"),
            "suspicion": self.suspicion(finding),
            **({"terms": [*map(written, self._telling(finding))]} if finding.cue.meaning in GROUPS else {}),
            "examples": [
                row | {"spans": marked(finding.cue, row["text"], row["text_pair"])}
                for row in shown.select("row", "text", "text_pair").to_dicts()
            ],
        }


def find_cues(file: LabelledFile, top: int = 20) -> Scan:
    rows = (distinct := Distinct.of(file.rows)).rows
    leaks = leaks_in(rows)
    rows = rows.drop(other_columns(rows)[name] for name in leaks)
    characters = sum(int(rows[name].str.len_bytes().cast(pl.Int64).sum()) for name in ("text", "text_pair"))
    if characters > MAX_CHARACTERS:
        rows = rows.sample(fraction=MAX_CHARACTERS / characters, seed=0).sort("row")
    labels = rows["label"].replace_strict({name: index for index, name in enumerate(file.labels)}).to_numpy()
    return Scan(file, rows, labels, rank_cues(list(families(rows)), labels, top), distinct, leaks)


def scan_each_label(file: LabelledFile, top: int) -> list[Scan]:
    """Scan the commonest labels of a multi-label file, each for the cues that point at it."""
    scans, counts = [], file.labels
    targets = [
        name for name in sorted(counts, key=lambda name: -counts[name]) if counts[name] < len(file.rows)
    ]
    for target in targets[:MAX_TARGETS]:
        scan = find_cues(for_target(file, target), 2 * top)
        label = list(scan.file.labels).index(target)
        scans.append(replace(scan, findings=[found for found in scan.findings if found.label == label]))
    return scans


def leaks_in(rows: pl.DataFrame) -> list[str]:
    return [name for name, column in other_columns(rows).items() if _gives_label_away(rows, column)]


def _gives_label_away(rows: pl.DataFrame, column: str) -> bool:
    """Its values tell the label with next to none of the errors that the commonest label makes."""
    counts = rows.group_by(column, "label").len()
    best = counts.group_by(column).agg(pl.col("len").max())["len"]
    commonest = int(np.max(rows["label"].value_counts()["count"].to_numpy()))
    return len(best) <= len(rows) / 5 and len(rows) - best.sum() <= LEAK_ERRORS * (len(rows) - commonest)


def leak_warning(columns: list[str]) -> str:
    return f"The column {listed(columns, 5)} gives the label away: a leak, if a model ever sees it."


def one_field_baseline(result: Scan) -> dict[str, Any] | None:
    """For pairs: how well the words of each text alone predict the label, on a held-out fifth of the rows."""

    from shortcut_probe.probes.separability import assign_folds
    from shortcut_probe.probes.words import predict_from_words, word_features

    chosen = np.random.default_rng(0).permutation(len(result.rows))[:BASELINE_ROWS]
    rows, labels = result.rows[chosen], result.labels[chosen]
    held_out = assign_folds(rows["text"].rank("dense").to_numpy(), 5, seed=0) == 0
    if len(np.unique(labels[~held_out])) < 2:
        return None
    accuracy = {}
    for name, column in zip(("text", "text_pair"), result.file.text_columns, strict=True):
        features = word_features(rows[name].to_list())
        predicted = predict_from_words(features[~held_out], labels[~held_out], features[held_out], C=0.1)
        accuracy[column] = round(float(np.mean(predicted == labels[held_out])), 4)
    majority = np.mean(labels[held_out] == np.bincount(labels[~held_out]).argmax())
    return {"accuracy": accuracy, "majority": round(float(majority), 4), "held_out_rows": int(held_out.sum())}
