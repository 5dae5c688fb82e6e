"""Which columns hold the texts and the label. Where that is not plain, the user is asked."""

import json
import re
from collections.abc import Sequence

import polars as pl

from shortcut_probe.data.reading.options import MAX_CLASSES, ReadOptions
from shortcut_probe.errors import UserError, listed, shortened, suggest

# Patterns for names in lower case with letters and digits only.
SURE_LABEL_NAMES = "labels?|goldlabel|gold|truelabel|groundtruth"
LABEL_NAMES = (
    SURE_LABEL_NAMES,
    "target|class|y|sentiment|polarity",
    ".*label|label(text|name|id)|.*judge?ment|category|intent|topic|emotion|stance|isduplicate",
)
LABEL_WORDS = "labels?|gold|class|sentiment|stance|intent|prediction|predicted|pred"
LABEL_HOLDERS = ("cats", "labels", "label")  # objects with a key for each label, as spaCy's are
PREDICTED = r"pred|model|auto|guess|pseudo|weak"
NUMBER, YES_OR_NO = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)? ?%?$", r"(?i)^([01](\.0)?|true|false|yes|no)$"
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
SPARSE = 0.2  # a column with values in fewer rows is not offered
MAX_CHOICES = 13


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.rpartition(".")[2].lower())


def is_known_name(name: str) -> bool:
    known = "|".join([*LABEL_NAMES, TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair)])
    return len(name.split()) <= 2 and len(_plain(name)) > 1 and bool(re.fullmatch(known, _plain(name)))


def with_paths(table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """With a column for each name that is a dotted path into a cell's JSON, such as votes.0.label."""
    for name in names:
        steps = re.sub(r"\[(-?\d+)\]", r".\1", name).split(".")
        depths = [depth for depth in range(1, len(steps)) if ".".join(steps[:depth]) in table.columns]
        if depths and name not in table.columns:
            cells = table[".".join(steps[: depths[-1]])]
            found = pl.Series(name, [_at(cell, steps[depths[-1] :]) for cell in cells], pl.String)
            table = table.with_columns(found) if (found != "").any() else table
    return table


def _at(cell: str, steps: Sequence[str]) -> str:
    try:
        value = json.loads(cell)
        for step in steps:
            value = value[int(step) if isinstance(value, list) else step]
    except (ValueError, LookupError, TypeError):
        return ""
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)


def stray_columns(table: pl.DataFrame) -> list[str]:
    """Those beside a header that have no name and next to no values, as spreadsheets leave them."""
    unnamed = [name for name in table.columns if re.fullmatch(r"(Unnamed: )?\d+", name)]
    stray = [name for name in unnamed if (table[name] != "").sum() < SPARSE * len(table)]
    return stray if table.width - len(stray) > 1 else []


def named_column(table: pl.DataFrame, name: str, role: str) -> str:
    """By its name in any letter case, by the end of its dotted path, or by its number from 1."""
    if name in table.columns:
        return name
    wanted = name.lstrip("# ").strip().lower()  # as a header is read
    alike = [column for column in table.columns if column.strip().lower() == wanted]
    if (
        len(alike := alike or [column for column in table.columns if column.lower().endswith(f".{wanted}")])
        == 1
    ):
        return alike[0]
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return table.columns[int(name) - 1]
    raise UserError(f"it has no column '{name}' for the {role}. {suggest(name, table.columns)}")


def _named_labels(table: pl.DataFrame, label: str) -> list[str]:
    """One column; or one for each label, named as a list with commas or by the object that holds them."""
    if label not in table.columns:
        if inside := [name for name in table.columns if name.startswith(f"{label}.")]:
            return inside
        if "," in label:
            return [named_column(table, name, "label") for name in label.split(",")]
    return [named_column(table, label, "label")]


def find_columns(
    table: pl.DataFrame, options: ReadOptions, answers: Sequence[str], notes: list[str]
) -> tuple[list[str], list[str]]:
    """The texts' columns and the label's. `answers` are those that a labelling tool's export offers."""
    texts = text_columns(table, options.text) if options.text else []
    labels = _named_labels(table, options.label) if options.label else []
    if len({*texts, *labels}) < len(texts) + len(labels):
        raise UserError("one column is named twice. The texts and the label need a column each.")
    sample = table.gather_every(max(1, len(table) // SAMPLE_ROWS) | 1)
    sample = sample.drop(name for name in stray_columns(table) if name not in (*texts, *labels))
    if not labels and len(answers) > 1:
        raise UserError(f"any of {listed(answers)} could be the label. Name the `label` column.")
    labels = labels or list(answers) or _label_columns(sample.drop(texts), options, notes)
    return texts or _text_columns(sample.drop(labels)), labels


def text_columns(table: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """Of a table with no label."""
    if len(names) > 2:
        raise UserError(f"`text` names {len(names)} columns. Name one, or the two of a pair.")
    sample = table.gather_every(max(1, len(table) // SAMPLE_ROWS) | 1)
    return [named_column(table, name, "text") for name in names] or _text_columns(sample)


def _label_columns(sample: pl.DataFrame, options: ReadOptions, notes: list[str]) -> list[str]:
    for holder in LABEL_HOLDERS:
        inside = [name for name in sample.columns if name.startswith(f"{holder}.")]
        if len(inside) > 1 and all(_share(sample[name], f"{NUMBER}|{YES_OR_NO}") == 1 for name in inside):
            return inside
    filled = {column.name: column.filter(column != "") for column in sample.get_columns()}
    distinct = {name: cells.str.to_lowercase().n_unique() for name, cells in filled.items()}
    numeric = [name for name, cells in filled.items() if _share(cells, NUMBER) > 0.9]
    usable = [name for name, count in distinct.items() if count <= MAX_CLASSES or name in numeric]
    most = min(max(len(sample) // 2, 2), MAX_CLASSES)
    few = [
        name for name in usable if 2 <= distinct[name] <= most and len(filled[name]) >= SPARSE * len(sample)
    ]
    few = [name for name in few if not _is_prose(sample[name])] or few
    scores = [name for name in numeric if _share(sample[name], r"[.,]\d*[1-9]") > 0.1]

    found = [name for name in usable if re.fullmatch(SURE_LABEL_NAMES, _plain(name))]
    if not found and (found := [name for name in usable if _is_label_like(name)]):
        found = [name for name in found if name in few] or found
        if all(re.search(PREDICTED, name.lower()) for name in found):
            found = list(dict.fromkeys([*found, *few]))
        elif others := _different(sample, list(dict.fromkeys([*found, *few])))[len(found) :]:
            notes.append(f"The label could also be {listed(others, 5)}. If so, name it as `label`.")
    if options.threshold is not None:
        found = [name for name in found if name in numeric] or scores
    if len(found := _different(sample, found or few or scores)) == 1:
        return found
    cause = (
        f"any of {listed(found, MAX_CHOICES - 1)} could be the label"
        if found
        else "no column looks like a label"
    )
    flags = [name for name in found if _share(sample[name], YES_OR_NO) == 1]
    several = (
        f" If a row may have several labels, name them all: {shortened(','.join(flags), 300)}"
        if flags[1:]
        else ""
    )
    raise UserError(f"{cause}. Name the `label` column, from: {listed(sample.columns, 30)}.{several}")


def rival_labels(table: pl.DataFrame) -> list[str]:
    """A column that is named as the label, with the others that hold other classes. None if it is alone."""
    most = min(max(len(table) // 2, 2), MAX_CLASSES)
    few = [
        cells.name
        for cells in table.get_columns()
        if 2 <= cells.filter(cells != "").n_unique() <= most and not _is_prose(cells)
    ]
    found = _different(table, few)
    return found if found[1:] and any(re.fullmatch(SURE_LABEL_NAMES, _plain(name)) for name in few) else []


def _is_label_like(name: str) -> bool:
    """By its whole name, or its last word: `user_intent`, `sentiment_gold`."""
    last = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name.strip())[-1].lower()
    return bool(re.fullmatch("|".join(LABEL_NAMES), _plain(name)) or re.fullmatch(LABEL_WORDS, last))


def _different(sample: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """Without those that only spell an earlier one differently, as `label` and `label_text` do."""
    kept: list[str] = []
    for name in names:
        if len(kept) >= MAX_CHOICES or not any(_say_the_same(sample, name, other) for other in kept):
            kept.append(name)
    return kept


def _say_the_same(rows: pl.DataFrame, name: str, other: str) -> bool:
    """Two flags that are each other's opposite are two classes, and not one label twice."""
    are_flags = all(_share(rows[column], YES_OR_NO) == 1 for column in (name, other))
    if are_flags and (rows[name] != rows[other]).all() and {*rows[name].unique()} == {*rows[other].unique()}:
        return False
    return rows.n_unique([name, other]) == rows[name].n_unique() == rows[other].n_unique()


def is_the_label_again(table: pl.DataFrame, name: str, label: str) -> bool:
    """Under any other name, a column that gives the label away is a finding."""
    return bool(re.fullmatch("|".join(LABEL_NAMES), _plain(name))) and _say_the_same(table, label, name)


def _text_columns(sample: pl.DataFrame) -> list[str]:
    by_name = {_plain(name): name for name in reversed(sample.columns)}
    for pair in PAIR_NAMES:
        if all(name in by_name for name in pair):
            return [by_name[name] for name in pair]
    lettered = [name for name in sample.columns if _share(sample[name], r"[\p{L}\p{So}]") >= 0.5]  # or emoji
    lettered = [name for name in lettered if (sample[name] != "").sum() >= SPARSE * len(sample)] or lettered
    prose = [name for name in lettered if _is_prose(sample[name])]
    named = [name for name in prose or lettered if re.fullmatch(TEXT_NAMES, _plain(name))]
    found = named or prose or lettered
    found = [
        name
        for index, name in enumerate(found)
        if not any(sample[name].equals(sample[other]) for other in found[: min(index, MAX_CHOICES)])
    ]
    if len(found) != 1:
        cause = f"any of {listed(found)} could be the text" if found else "no column looks like text"
        raise UserError(
            f"{cause}. Name the `text` column, or the two of a pair, from: {listed(sample.columns, 30)}."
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
