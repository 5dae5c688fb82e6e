"""Finding the columns that hold the texts and the label.

A column that the user names is taken at their word. Otherwise it is chosen by its name and by a sample of its
cells. Where two columns could be meant, the user is asked, because a wrong guess would spoil every result.
"""

import json
import re
from collections.abc import Sequence
from itertools import chain

import polars as pl

from shortcut_probe.data.reading.options import MAX_CLASSES, ReadOptions
from shortcut_probe.errors import UserError, listed, shortened, suggest

# These names and patterns are matched against a name as `plain_name` gives it.
SURE_LABEL_NAMES = "labels?|goldlabel|gold|truelabel|groundtruth"
LABEL_NAMES = (
    f"{SURE_LABEL_NAMES}|target|class|y|sentiment|polarity"
    "|.*label|label(text|name|id)|.*judge?ment|category|intent|topic|emotion|stance|isduplicate"
)
TEXT_NAMES = (
    "text|sentence|review|tweet|comment|message|content|document|utterance|body|(review|comment|tweet)text"
)
PAIR_NAMES = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("question1", "question2"),
    ("questiona", "questionb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("s1", "s2"),
    ("sa", "sb"),
    ("text", "textpair"),
    ("question", "sentence"),
    ("evidence", "claim"),
)
PREFERENCE_NAMES = "prompt|chosen|winner|(response|answer)[ab]"  # "rejected" is too often a label
KNOWN_NAMES = "|".join([LABEL_NAMES, TEXT_NAMES, PREFERENCE_NAMES, *chain(*PAIR_NAMES)])

LABEL_LAST_WORDS = "labels?|gold|class|sentiment|stance|intent|prediction|predicted|pred"
LABEL_OBJECTS = ("cats", "labels", "label")  # JSON objects with a key for each label, as spaCy's are
PREDICTION_NAME = r"pred|model|auto|guess|pseudo|weak"  # found in the name of a column of a model's answers

# These patterns are matched against cells.
NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)? ?%?$"
FRACTION = r"[.,]\d*[1-9]"
YES_OR_NO = r"(?i)^([01](\.0)?|true|false|yes|no)$"
LETTER_OR_EMOJI = r"[\p{L}\p{So}]"
SEVERAL_WORDS = r"\p{L}\S*\s+(\S+\s+)*\S*\p{L}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}"
JSON_LIST = r'^\[[\["{].*\]$'

SAMPLE_ROWS = 5000  # roughly how many rows are looked at
MIN_FILLED_SHARE = 0.2  # a column with values in a smaller share of the rows is not offered
MAX_COMPARED_COLUMNS = 13  # the candidates that are checked for being copies of one another


def is_known_name(name: str) -> bool:
    """Return whether this is a usual name for a text or a label column, which marks its row as a header."""
    plain = plain_name(name)
    return len(name.split()) <= 2 and len(plain) > 1 and bool(re.fullmatch(KNOWN_NAMES, plain))


def find_columns(
    table: pl.DataFrame, options: ReadOptions, answers: Sequence[str], notes: list[str]
) -> tuple[list[str], list[str]]:
    """Return the names of the text columns, and those of the label columns.

    There are two text columns for pairs, and several label columns if each label has a yes-or-no column.
    `answers` are the columns that hold the annotators' choices, if the table is a labelling tool's export.
    """
    texts = find_text_columns(table, options.text) if options.text else []
    labels = _named_label_columns(table, options.label) if options.label else []
    named = [*texts, *labels]
    if len(set(named)) < len(named):
        raise UserError("one column is named twice. The texts and the label need a column each.")
    sample = _sample(table).drop(name for name in stray_columns(table) if name not in named)
    if not labels and len(answers) > 1:
        raise UserError(f"any of {listed(answers)} could be the label. Name the `label` column.")
    labels = labels or list(answers) or _guess_label_columns(sample.drop(texts), options, notes)
    return texts or _guess_text_columns(sample.drop(labels)), labels


def find_text_columns(table: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the columns that the user's `names` mean. With no names, guess among all of the columns."""
    if len(names) > 2:
        raise UserError(f"`text` names {len(names)} columns. Name one, or the two of a pair.")
    return [named_column(table, name, "text") for name in names] or _guess_text_columns(_sample(table))


def with_json_paths(table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Add a column for each name that is a dotted path into the JSON in a column, such as votes.0.label."""
    for name in names:
        steps = re.sub(r"\[(-?\d+)\]", r".\1", name).split(".")  # votes[0] means votes.0
        depths = [depth for depth in range(1, len(steps)) if ".".join(steps[:depth]) in table.columns]
        if depths and name not in table.columns:
            depth = max(depths)
            cells = table[".".join(steps[:depth])]
            values = pl.Series(name, [_value_at_path(cell, steps[depth:]) for cell in cells], pl.String)
            if (values != "").any():
                table = table.with_columns(values)
    return table


def stray_columns(table: pl.DataFrame) -> list[str]:
    """Return the columns that have no name and next to no values, as spreadsheets leave them.

    The result is empty if fewer than two other columns would be left.
    """
    unnamed = [name for name in table.columns if re.fullmatch(r"(Unnamed: )?\d+", name)]
    stray = [name for name in unnamed if _is_sparse(table[name])]
    return stray if table.width - len(stray) > 1 else []


def rival_label_columns(table: pl.DataFrame) -> list[str]:
    """Return all columns of classes if one is named as the label but others could be it too, or else []."""
    candidates = [
        cells.name
        for cells in table
        if _is_class_count(_filled(cells).n_unique(), table) and not _is_prose(cells)
    ]
    rivals = _without_respellings(table, candidates)
    has_named_label = any(_has_name(name, SURE_LABEL_NAMES) for name in candidates)
    return rivals if len(rivals) > 1 and has_named_label else []


def is_the_label_again(table: pl.DataFrame, name: str, label: str) -> bool:
    """Return whether the column `name` only respells the column `label`, as `label_text` often does.

    It must also be named like a label. Under any other name, a column that gives the label away is a leak,
    which the scan should report.
    """
    return _has_name(name, LABEL_NAMES) and _say_the_same(table, label, name)


def named_column(table: pl.DataFrame, name: str, role: str) -> str:
    """Find a column by its name in any letter case, by the end of its dotted path, or by its number from 1.

    `role` is "text" or "label", for the error.
    """
    if name in table.columns:
        return name
    wanted = name.lstrip("# ").strip().lower()  # A header's names have lost a leading "#" too.
    matches = [column for column in table.columns if column.strip().lower() == wanted]
    if not matches:
        matches = [column for column in table.columns if column.lower().endswith(f".{wanted}")]
    if len(matches) == 1:
        return matches[0]
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return table.columns[int(name) - 1]
    raise UserError(f"it has no column '{name}' for the {role}. {suggest(name, table.columns)}")


def _named_label_columns(table: pl.DataFrame, label: str) -> list[str]:
    """Return the columns that `label` means: one, a list with commas, or every key of a JSON object."""
    if label not in table.columns:
        if keys := _columns_inside(table, label):
            return keys
        if "," in label:
            return [named_column(table, name, "label") for name in label.split(",")]
    return [named_column(table, label, "label")]


def _guess_label_columns(sample: pl.DataFrame, options: ReadOptions, notes: list[str]) -> list[str]:
    """Return the one column that could be the label, or the keys of an object of labels. Else ask the user.

    A sure name such as `label` comes first, then a name like a label's, then any column that holds a few
    classes, and last any column of scores.
    """
    for name in LABEL_OBJECTS:
        keys = _columns_inside(sample, name)
        if len(keys) > 1 and all(_matching_share(sample[key], f"{NUMBER}|{YES_OR_NO}") == 1 for key in keys):
            return keys
    value_counts = {cells.name: _filled(cells).str.to_lowercase().n_unique() for cells in sample}
    numeric = [cells.name for cells in sample if _matching_share(cells, NUMBER) > 0.9]
    scores = [name for name in numeric if _matching_share(sample[name], FRACTION) > 0.1]
    usable = [name for name, count in value_counts.items() if count <= MAX_CLASSES or name in numeric]
    categorical = [
        name
        for name in usable
        if _is_class_count(value_counts[name], sample) and not _is_sparse(sample[name])
    ]
    categorical = [name for name in categorical if not _is_prose(sample[name])] or categorical

    candidates = [name for name in usable if _has_name(name, SURE_LABEL_NAMES)]
    label_like = [name for name in usable if _is_named_like_a_label(name)]
    if label_like and not candidates:
        candidates = [name for name in label_like if name in categorical] or label_like
        widened = candidates + [name for name in categorical if name not in candidates]
        if all(re.search(PREDICTION_NAME, name.lower()) for name in candidates):
            candidates = widened  # A model's answers must not win by their name alone.
        elif others := _without_respellings(sample, widened)[len(candidates) :]:
            notes.append(f"The label could also be {listed(others, 5)}. If so, name it as `label`.")
    if options.threshold is not None:
        candidates = [name for name in candidates if name in numeric] or scores
    candidates = _without_respellings(sample, candidates or categorical or scores)
    if len(candidates) == 1:
        return candidates

    cause = (
        f"any of {listed(candidates)} could be the label" if candidates else "no column looks like a label"
    )
    message = f"{cause}. Name the `label` column, from: {listed(sample.columns, 30)}."
    flags = [name for name in candidates if _is_flag(sample[name])]
    if len(flags) > 1:
        message += f" If a row may have several labels, name them all: {shortened(','.join(flags), 300)}"
    raise UserError(message)


def _guess_text_columns(sample: pl.DataFrame) -> list[str]:
    """Return a pair with usual names, or the one column that could be the text. Else ask the user."""
    by_plain_name = {plain_name(name): name for name in reversed(sample.columns)}  # the first one wins
    for pair in PAIR_NAMES:
        if all(name in by_plain_name for name in pair):
            return [by_plain_name[name] for name in pair]
    # Each test narrows the candidates, unless it would leave none.
    candidates = [cells for cells in sample if _matching_share(cells, LETTER_OR_EMOJI) >= 0.5]
    candidates = [cells for cells in candidates if not _is_sparse(cells)] or candidates
    candidates = [cells for cells in candidates if _is_prose(cells)] or candidates
    candidates = [cells for cells in candidates if _has_name(cells.name, TEXT_NAMES)] or candidates
    names = [
        cells.name
        for index, cells in enumerate(candidates)
        if not any(cells.equals(earlier) for earlier in candidates[: min(index, MAX_COMPARED_COLUMNS)])
    ]
    if len(names) != 1:
        cause = f"any of {listed(names)} could be the text" if names else "no column looks like text"
        raise UserError(
            f"{cause}. Name the `text` column, or the two of a pair, from: {listed(sample.columns, 30)}."
        )
    return names


def _sample(table: pl.DataFrame) -> pl.DataFrame:
    """Return evenly spaced rows. The step is odd, so that two labels that alternate are both seen."""
    return table.gather_every((len(table) // SAMPLE_ROWS) | 1)


def plain_name(name: str) -> str:
    """Return the last step of a dotted name, in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.rpartition(".")[2].lower())


def _has_name(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, plain_name(name)))


def _is_named_like_a_label(name: str) -> bool:
    """Judge a name as a whole, and by its last word, as in `user_intent` and `sentimentGold`."""
    last_word = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name.strip())[-1].lower()
    return _has_name(name, LABEL_NAMES) or bool(re.fullmatch(LABEL_LAST_WORDS, last_word))


def _columns_inside(table: pl.DataFrame, name: str) -> list[str]:
    """Return the columns that came from the keys of the JSON object `name`, such as `cats.spam`."""
    return [column for column in table.columns if column.startswith(f"{name}.")]


def _value_at_path(cell: str, steps: Sequence[str]) -> str:
    """Follow keys and list indices into a cell's JSON. Return "" if they lead nowhere."""
    try:
        value = json.loads(cell)
        for step in steps:
            value = value[int(step) if isinstance(value, list) else step]
    except (ValueError, LookupError, TypeError):
        return ""
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)


def _without_respellings(sample: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """Leave out each column that only respells an earlier one, as `label_text` does `label`."""
    kept: list[str] = []
    for name in names:
        if len(kept) >= MAX_COMPARED_COLUMNS or not any(_say_the_same(sample, name, other) for other in kept):
            kept.append(name)
    return kept


def _say_the_same(rows: pl.DataFrame, first: str, second: str) -> bool:
    """Return whether the values of two columns correspond one to one.

    Two yes-or-no columns that are each other's opposite do not count: they are two classes, one-hot.
    """
    a = rows[first]
    b = rows[second]
    if _is_flag(a) and _is_flag(b) and (a != b).all() and set(a.unique()) == set(b.unique()):
        return False
    return rows.n_unique([first, second]) == a.n_unique() == b.n_unique()


def _filled(cells: pl.Series) -> pl.Series:
    return cells.filter(cells != "")


def _matching_share(cells: pl.Series, pattern: str) -> float:
    """Return the share, from 0 to 1, of the cells that are not empty in which the pattern is found."""
    filled = _filled(cells)
    return int(filled.str.contains(pattern).sum()) / max(len(filled), 1)


def _is_sparse(cells: pl.Series) -> bool:
    return (cells != "").sum() < MIN_FILLED_SHARE * len(cells)


def _is_flag(cells: pl.Series) -> bool:
    return _matching_share(cells, YES_OR_NO) == 1


def _is_class_count(value_count: int, table: pl.DataFrame) -> bool:
    """Return whether so many values could be classes: two or more, with two rows each on average."""
    most = min(max(len(table) // 2, 2), MAX_CLASSES)
    return 2 <= value_count <= most


def _is_prose(cells: pl.Series) -> bool:
    """Return whether most cells have several words, or a run of a script that is written without spaces.

    A column of JSON lists is not prose, and neither is one that repeats a few category names.
    """
    is_varied = cells.n_unique() > min(len(cells) // 10, 20)
    return (
        is_varied and _matching_share(cells, SEVERAL_WORDS) >= 0.5 and _matching_share(cells, JSON_LIST) < 0.9
    )
