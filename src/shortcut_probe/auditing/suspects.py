"""The cues to test: those that the user names, and the scan's best form cues."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import hypergeom
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.phrases import Word
from shortcut_probe.cues.rules import NEGATION, Column
from shortcut_probe.cues.scan import find_cues
from shortcut_probe.data.reading.labelled import OTHER

MAX_FOUND, MAX_FOR_REVIEW = 4, 12
SIGNIFICANT = 0.001


@dataclass(frozen=True)
class Suspect:
    cue: Cue
    name: str
    label: str | None  # the label that it predicts in the training rows, if any
    coverage: float  # of the training rows


def find_suspects(inputs: Inputs, named: list[Cue]) -> tuple[list[Suspect], list[dict[str, Any]]]:
    """The cues to test, and those that only a person can judge."""
    cues = list(dict.fromkeys(named))
    review: dict[Cue, dict[str, Any]] = {}
    for role in ("train", "data"):
        if role in inputs.files:
            result = find_cues(inputs.files[role])
            for finding in result.findings:
                cue, label = finding.cue, list(result.file.labels)[finding.label]
                if cue in cues or (
                    isinstance(cue, Column)
                    and not all(OTHER + cue.column in rows for rows in (inputs.data, inputs.train.rows))
                ):
                    continue
                if _carries_meaning(cue, result.rows, label):
                    review.setdefault(cue, result.describe(finding) | {"file": role})
                elif len(cues) < len(named) + MAX_FOUND and not any(
                    _is_variant(cue, other) for other in cues
                ):
                    cues.append(cue)
    return [_suspect(cue, inputs) for cue in cues], list(review.values())[:MAX_FOR_REVIEW]


def _is_variant(cue: Cue, other: Cue) -> bool:
    return cue.type == other.type and (
        cue.type in ("case", "overlap") or (cue.type == "length" and cue.field == other.field)
    )


def _carries_meaning(cue: Cue, rows: pl.DataFrame, label: str) -> bool:
    """Words and negation do. So does an opening or closing phrase, unless it is only function words or is set
    off by punctuation, and none of its words predicts the label elsewhere in the texts.
    """
    if cue.kind == "word" or cue.type == "negation":
        return True
    if cue.type not in ("opening", "closing"):
        return False
    is_set_off = re.search(r"[^\w\s']", cue.value if cue.type == "opening" else cue.value.rstrip(" .!?"))
    if not is_set_off and set(re.findall(r"[^\W\d]+", cue.value)) - ENGLISH_STOP_WORDS:
        return True
    rest = rows.filter(~cue.detect(rows))
    words = [Word(word, field=cue.field) for word in cue.value.split() if re.match(r"[^\W\d]", word)]
    return bool(re.search(NEGATION, cue.value)) or any(
        _p_value(word.detect(rest), rest["label"], label) < SIGNIFICANT for word in words
    )


def _p_value(mask: np.ndarray, labels: pl.Series, label: str) -> float:
    is_label = (labels == label).to_numpy()
    return float(hypergeom.sf((mask & is_label).sum() - 1, len(mask), is_label.sum(), mask.sum()))


def _suspect(cue: Cue, inputs: Inputs) -> Suspect:
    rows = inputs.train.rows
    cue.detect(inputs.data.head(1))  # so that a missing column shows before the model runs
    mask = cue.detect(rows)
    label = most_enriched(mask, rows["label"])
    predicts = _p_value(mask, rows["label"], label) * len(inputs.train.labels) < SIGNIFICANT
    cue = cue.as_in(rows.filter(mask)) if isinstance(cue, EditableCue) else cue
    return Suspect(
        cue, cue.name(inputs.files["data"].text_columns), label if predicts else None, float(mask.mean())
    )


def most_enriched(mask: np.ndarray, labels: pl.Series) -> str:
    def z(label: str) -> float:
        is_label = (labels == label).to_numpy()
        return float(((mask & is_label).sum() - mask.sum() * is_label.mean()) / (is_label.std() + 1e-12))

    return str(max(labels.unique().sort(), key=z))
