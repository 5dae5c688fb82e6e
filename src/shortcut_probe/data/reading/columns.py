"""Which columns hold the texts and the label. Where that is not plain, the user is asked."""

import re
from collections.abc import Sequence

import polars as pl

from shortcut_probe.data.reading.options import MAX_CLASSES
from shortcut_probe.errors import UserError, suggest

# Patterns for names in lower case with letters and digits only. An earlier one beats a later one.
LABEL_NAMES = (
    "labels?|goldlabel|gold",
    "target|class|y|sentiment|polarity",
    ".*label|label(text|name|id)|.*judge?ment|category|intent|topic|emotion|stance|isduplicate",
)
TEXT_NAMES = (
    "text|sentence|review|tweet|comment|message|content|document|utterance|body|(review|comment|tweet)text"
)
PAIR_NAMES = (
    ("premise", "hypothesis"),
    *(
        (f"{stem}{a}", f"{stem}{b}")
        for stem in ("sentence", "question", "text", "s")
        for a, b in ("12", "ab")
    ),
    ("text", "textpair"),
    ("question", "sentence"),
    ("evidence", "claim"),
)
SAMPLE_ROWS = 5000


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.rpartition(".")[2].lower())


def is_known_name(name: str) -> bool:
    known = "|".join([*LABEL_NAMES, TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair)])
    return len(name.split()) <= 2 and len(_plain(name)) > 1 and bool(re.fullmatch(known, _plain(name)))


def named_column(table: pl.DataFrame, name: str, role: str) -> str:
    """By its name in any letter case, or by its number from 1."""
    alike = [column for column in table.columns if column.lower() == name.strip().lower()]
    if name in table.columns or len(alike) == 1:
        return name if name in table.columns else alike[0]
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return table.columns[int(name) - 1]
    raise UserError(f"it has no column '{name}' for the {role}. {suggest(name, table.columns)}")


def find_columns(table: pl.DataFrame, text: Sequence[str], label: str | None) -> tuple[list[str], str]:
    sample = table.gather_every(max(1, len(table) // SAMPLE_ROWS) | 1)
    if len(text) > 2:
        raise UserError(f"`text` names {len(text)} columns. Name one, or the two of a pair.")
    texts = [named_column(table, name, "text") for name in text]
    label = label and named_column(table, label, "label")
    if len({*texts, label}) <= len(texts):
        raise UserError("one column is named twice. The texts and the label need a column each.")
    label = label or _label_column(sample.drop(texts))
    return texts or _text_columns(sample.drop(label)), label


def _label_column(sample: pl.DataFrame) -> str:
    def distinct(name: str) -> int:
        return sample[name].filter(sample[name] != "").str.to_lowercase().n_unique()

    for pattern in LABEL_NAMES:
        named = [name for name in sample.columns if re.fullmatch(pattern, _plain(name))]
        if found := _different(sample, [name for name in named if distinct(name) <= MAX_CLASSES]):
            break
    else:
        most = min(max(len(sample) // 2, 2), MAX_CLASSES)
        few = [name for name in sample.columns if 2 <= distinct(name) <= most]
        found = _different(sample, [name for name in few if not _is_prose(sample[name])] or few)
    if len(found) != 1:
        cause = f"any of {', '.join(found)} could be the label" if found else "no column looks like a label"
        raise UserError(f"{cause}. Name the `label` column, from: {', '.join(sample.columns)}.")
    return found[0]


def _different(sample: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """Without those that only spell an earlier one differently, as `label` and `label_text` do."""
    kept: list[str] = []
    for name in names:
        if not any(
            sample.n_unique([name, other]) == sample[name].n_unique() == sample[other].n_unique()
            for other in kept
        ):
            kept.append(name)
    return kept


def is_the_label_again(table: pl.DataFrame, name: str, label: str) -> bool:
    """Under any other name, a column that gives the label away is a finding."""
    return bool(re.fullmatch("|".join(LABEL_NAMES), _plain(name))) and _different(table, [label, name]) == [
        label
    ]


def _text_columns(sample: pl.DataFrame) -> list[str]:
    by_name = {_plain(name): name for name in reversed(sample.columns)}
    for pair in PAIR_NAMES:
        if all(name in by_name for name in pair):
            return [by_name[name] for name in pair]
    lettered = [name for name in sample.columns if _share(sample[name], r"\p{L}") >= 0.5]
    prose = [name for name in lettered if _is_prose(sample[name])]
    named = [name for name in prose or lettered if re.fullmatch(TEXT_NAMES, _plain(name))]
    found = named or prose or lettered
    found = [
        name
        for index, name in enumerate(found)
        if not any(sample[name].equals(sample[other]) for other in found[:index])
    ]
    if len(found) != 1:
        cause = f"any of {', '.join(found)} could be the text" if found else "no column looks like text"
        raise UserError(
            f"{cause}. Name the `text` column, or the two of a pair, from: {', '.join(sample.columns)}."
        )
    return found


def _share(column: pl.Series, pattern: str) -> float:
    filled = column.filter(column != "")
    return int(filled.str.contains(pattern).sum()) / max(len(filled), 1)


def _is_prose(column: pl.Series) -> bool:
    """Several words, or a script that has no spaces; not a list, and not a few categories."""
    words = r"\p{L}\S*\s+(\S+\s+)*\S*\p{L}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}"
    is_varied = column.n_unique() > min(len(column) // 10, 20)
    return is_varied and _share(column, words) >= 0.5 and _share(column, r'^\[[\["{].*\]$') < 0.9
