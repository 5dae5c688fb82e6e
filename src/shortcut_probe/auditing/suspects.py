"""The cues to test: those that the user names, and the scan's best form cues."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import hypergeom
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.cues.cue import CASES, NEGATION, TOKEN, Cue
from shortcut_probe.cues.edits import Edits, edits_for
from shortcut_probe.cues.scan import scan
from shortcut_probe.data.reading.labelled import OTHER
from shortcut_probe.errors import UserError, suggest

MAX_FOUND, MAX_FOR_REVIEW = 4, 12
SIGNIFICANT = 0.001
SIMPLE = {
    "capitalization": Cue("case", "upper"),
    "negation": Cue("negation"),
    "overlap": Cue("overlap", ("at least", 0.75)),
}
SIMPLE |= {case: Cue("case", case) for case in CASES}
FORMS = (
    *SIMPLE,
    "opening:TEXT",
    "closing:TEXT",
    "word:TEXT",
    "regex:PATTERN",
    "column:NAME=VALUE",
    "function:MODULE:NAME",
)


@dataclass(frozen=True)
class Suspect:
    cue: Cue
    name: str
    label: str | None  # the label that it predicts in the training rows, if any
    coverage: float  # of the training rows
    edits: Edits | None


def parse_cue(text: str, inputs: Inputs) -> Cue:
    """For pairs, a cue is looked for in the second text."""
    has_pairs = len(inputs.train.text_columns) > 1
    field = "text_pair" if has_pairs else "text"
    kind, _, value = text.partition(":")
    if text == "overlap" and not has_pairs:
        raise UserError("--cue overlap compares two texts, but the file has one. Name two `text` columns.")
    if text in SIMPLE:
        return Cue(SIMPLE[text].type, SIMPLE[text].value, field)
    if kind in ("opening", "closing", "word") and (tokens := re.findall(TOKEN, value.lower())):
        return Cue(kind, " ".join(tokens), field)
    if kind == "regex" and value:
        try:
            re.compile(value)
        except re.error as error:
            raise UserError(f"--cue {text} is not a regular expression ({error}).") from None
        return Cue(kind, value, field)
    if kind == "function" and value:
        return Cue(kind, value)
    if kind == "column" and "=" in value:
        name, _, wanted = value.partition("=")
        if not all(OTHER + name in rows for rows in (inputs.data, inputs.train.rows)):
            raise UserError(
                f"--cue {text}: --data and --train both need a column '{name}', besides texts and label."
            )
        return Cue(kind, wanted, OTHER + name)
    raise UserError(f"--cue: there is no cue '{text}'. {suggest(text, FORMS)}")


def find_suspects(inputs: Inputs, named: list[Cue]) -> tuple[list[Suspect], list[dict[str, Any]]]:
    """The cues to test, and those that only a person can judge."""
    cues = list(dict.fromkeys(named))
    review: dict[Cue, dict[str, Any]] = {}
    for role in ("train", "data"):
        if role in inputs.files:
            result = scan(inputs.files[role])
            for finding in result.findings:
                cue, label = finding.cue, list(result.file.labels)[finding.label]
                if cue in cues or not all(cue.field in rows for rows in (inputs.data, inputs.train.rows)):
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
    rest = rows.filter(~cue.marks(rows))
    words = [Cue("word", word, cue.field) for word in cue.value.split() if re.match(r"[^\W\d]", word)]
    return bool(re.search(NEGATION, cue.value)) or any(
        _p_value(word.marks(rest), rest["label"], label) < SIGNIFICANT for word in words
    )


def _p_value(marks: np.ndarray, labels: pl.Series, label: str) -> float:
    is_label = (labels == label).to_numpy()
    return float(hypergeom.sf((marks & is_label).sum() - 1, len(marks), is_label.sum(), marks.sum()))


def _suspect(cue: Cue, inputs: Inputs) -> Suspect:
    rows = inputs.train.rows
    marks, names = cue.marks(rows), list(inputs.train.labels)
    label = most_enriched(marks, rows["label"])
    predicts = _p_value(marks, rows["label"], label) * len(names) < SIGNIFICANT
    examples = rows.filter(marks)[cue.field].head(1).to_list()
    return Suspect(
        cue,
        cue.name(inputs.files["data"].text_columns),
        label if predicts else None,
        float(marks.mean()),
        edits_for(cue, examples),
    )


def most_enriched(marks: np.ndarray, labels: pl.Series) -> str:
    def z(label: str) -> float:
        is_label = (labels == label).to_numpy()
        return float(((marks & is_label).sum() - marks.sum() * is_label.mean()) / (is_label.std() + 1e-12))

    return str(max(labels.unique().sort(), key=z))
