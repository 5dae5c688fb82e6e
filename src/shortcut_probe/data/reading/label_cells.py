"""Deciding which class each cell of the label column means.

A cell may spell a class in several ways, hold a score, list several labels, or say that the row has no label
("?", "n/a"). Values are compared by their *key*, which `labels.label_key` gives: it ignores letter case,
spacing, and the difference between 1 and 1.0.
"""

import ast
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from shortcut_probe.data.labels import NO, YES, canonical, label_key
from shortcut_probe.data.reading.options import MAX_CLASSES, MAX_LABEL_SPELLINGS, ReadOptions
from shortcut_probe.errors import UserError, listed, shortened

DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")
NO_LABEL_VALUES = (*DASHES, "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "unlabeled", "unlabelled")
AMBIGUOUS_VALUES = ("-1", "none", "na")  # each is a class in some files, and "no label" in others
RARE_SHARE = 0.1  # where an ambiguous value is a class, it seldom has a smaller share of the rows
MAX_SCORE_LEVELS = 10  # a score with no more values than this may be meant as classes
MAX_COMBINATIONS = 200_000  # different cells in the label column of a multi-label file
JOINERS = "#|;,"  # the marks that may join several labels in one cell


def label_column(table: pl.DataFrame, names: list[str], options: ReadOptions, notes: list[str]) -> pl.Series:
    """Return the label columns as one, with any threshold applied.

    Several yes-or-no columns become one column of JSON lists, whose name joins theirs with commas.
    """
    columns = [table[name] for name in names]
    if options.threshold is not None:
        columns = [_apply_threshold(column, options.threshold, no_label_keys(options)) for column in columns]
        notes.append(f"A score of {options.threshold:g} or more is the class 1, and a lower one is 0.")
    if len(columns) == 1:
        return columns[0]
    return _flags_as_lists(columns).alias(",".join(names))


def interpret_labels(
    column: pl.Series, options: ReadOptions, notes: list[str]
) -> tuple[dict[str, str], dict[str, list[str]] | None]:
    """Return the label for each different cell that has one, and the classes that each label lists.

    The second is None unless the file is multi-label. There, a label is a sorted list written as "[a, b]".
    """
    missing = no_label_keys(options)
    counts = dict(column.rename("cell").value_counts().sort("cell").head(MAX_COMBINATIONS + 1).iter_rows())
    cells = [cell for cell in counts if label_key(cell) not in missing]
    lists = _label_lists(cells) if len(counts) <= MAX_COMBINATIONS else None
    if lists is not None:
        counts_of_parts = Counter[str]()
        for cell, count in counts.items():
            counts_of_parts.update(dict.fromkeys(lists.get(cell, [cell]), count))
        counts = counts_of_parts
    _refuse_scores(column.name, [value for value in counts if label_key(value) not in missing], notes)
    names = class_names(counts, options, notes) if len(counts) <= MAX_LABEL_SPELLINGS else None
    if names is None or len(set(names.values())) > MAX_CLASSES:
        fix = ", or give a `threshold`" if is_number(cells[-1]) else ""
        raise UserError(
            f"the label column '{column.name}' has more than {MAX_CLASSES:,} different values. Name a "
            f"`label` column of classes{fix}."
        )
    if lists is None:
        if joined := [name for name in names.values() if re.search(r"\w[|;#]\s*\w", name)]:
            notes.append(
                f"A label such as '{shortened(joined[0])}' was read as one class. If it lists several, name "
                "one as `target`."
            )
        return names, None

    classes_in = {
        cell: sorted({names[part] for part in parts if part in names}) for cell, parts in lists.items()
    }
    sizes = {len(classes) for classes in classes_in.values()}
    from_flag_columns = "," in column.name
    # Many tools write a single label as a list of one, and a row without a label as an empty list.
    empty_is_an_answer = from_flag_columns or len(set(names.values())) == 1 or options.target
    if sizes <= ({1} if empty_is_an_answer else {0, 1}):
        return {cell: classes[0] for cell, classes in classes_in.items() if classes}, None
    if 0 in sizes and not from_flag_columns:
        notes.append(
            "An empty list was read as none of the labels. If it means unlabelled, set `no_label` to []."
        )
    labels = {cell: f"[{', '.join(classes)}]" for cell, classes in classes_in.items()}
    return labels, {labels[cell]: classes for cell, classes in classes_in.items()}


def no_label_keys(options: ReadOptions) -> set[str]:
    """Return the keys of the values that mean "no label": the user's, or else the usual ones."""
    if options.no_label is not None:
        return {"", *map(label_key, options.no_label)}
    usual = set(map(label_key, NO_LABEL_VALUES)).difference(map(label_key, options.classes))
    return {"", *usual}


def class_names(counts: Mapping[str, int], options: ReadOptions, notes: list[str]) -> dict[str, str]:
    """Return the class that each value means, given each value's number of rows.

    Values with the same key are one class, named by its commonest spelling, or by the key if that is a whole
    number. Values that mean "no label" are left out.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value, count in sorted(counts.items()):
        spellings[label_key(value)][value] = count
    missing = no_label_keys(options)
    if options.no_label is None:
        _settle_ambiguous_values(missing, spellings, options.classes, notes)
    classes = {key: forms for key, forms in spellings.items() if key not in missing}
    names: dict[str, str] = {}
    for key, forms in classes.items():
        name = key if re.fullmatch(r"-?\d+", key) else forms.most_common(1)[0][0]
        names |= dict.fromkeys(forms, name)
    merged = [forms for forms in classes.values() if len(forms) > 1]
    notes += [f"Read {listed(map(repr, forms), 5)} as one label." for forms in merged[:3]]
    if len(merged) > 3:
        notes.append(f"The spellings of {len(merged) - 3:,} more labels were merged in the same way.")
    return names


def _settle_ambiguous_values(
    missing: set[str], spellings: Mapping[str, Counter[str]], known_classes: Sequence[str], notes: list[str]
) -> None:
    """Decide from the other labels whether "-", "-1", "none" and "NA" are classes, and update `missing`.

    `missing` has the keys that mean "no label". `spellings` counts the rows of each spelling of each key.
    """
    if "+" in spellings or "++" in spellings:
        missing -= {"-", "--"}
        if "-" in spellings or "--" in spellings:
            notes.append("'-' was read as a class, because '+' is one. To change that, set `no_label`.")
    row_count = sum(forms.total() for forms in spellings.values())
    for key in AMBIGUOUS_VALUES:
        if key not in spellings or key in map(label_key, known_classes):
            continue
        others = {other: spellings[other] for other in spellings.keys() - missing - {key}}
        spelling = next(iter(spellings[key]))
        if _means_no_label(key, others, is_rare=spellings[key].total() < RARE_SHARE * row_count):
            missing.add(key)
            if key != "na":  # which means "no label" by default
                notes.append(f"'{spelling}' was read as no label. To change that, set `no_label`.")
        else:
            missing.discard(key)
            notes.append(f"'{spelling}' was read as a class. To change that, set `no_label`.")


def _means_no_label(key: str, others: Mapping[str, Counter[str]], is_rare: bool) -> bool:
    """Return whether an ambiguous value means "no label", given the spellings of the other classes."""
    if key == "na":  # Beside EU and APAC it is North America. Beside POS and NEG it is R's missing value.
        are_codes = all(re.fullmatch("[A-Z]{2,5}", form) for forms in others.values() for form in forms)
        is_polar = any(re.fullmatch(f"{NO}|{YES}", canonical(other)) for other in others)
        return is_rare or is_polar or not (others and are_codes)
    if key == "-1" and "-2" in others:  # a step of a scale
        return False
    if key == "-1" and {"0", "1", "2"} <= set(others):  # as in SNLI
        return True
    return len(others) > 1 and is_rare


def is_number(cell: str) -> bool:
    return _as_number(cell) is not None


def _as_number(cell: str) -> float | None:
    """Return the finite number in a cell such as "0.5", "0,5", "50%" (50) or "[0.5]", or else None."""
    try:
        number = float(cell.strip('[]"% ').replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _apply_threshold(column: pl.Series, threshold: float, missing: set[str]) -> pl.Series:
    """Replace each score by "1" from the threshold on, and by "0" below it. Cells in `missing` stay."""
    classes = {}
    for cell in column.unique(maintain_order=True):
        number = _as_number(cell)
        if label_key(cell) in missing:
            classes[cell] = cell
        elif number is None:
            raise UserError(
                f"`threshold` needs numbers, but the column '{column.name}' holds '{shortened(cell)}'. Name "
                "the column of scores as `label`, or that value as `no_label`."
            )
        else:
            classes[cell] = "1" if number >= threshold else "0"
    return column.replace_strict(classes)


def _refuse_scores(column_name: str, values: list[str], notes: list[str]) -> None:
    """Ask for a threshold if a column's different values are scores. If there are few, only leave a note."""
    numbers = {number for number in map(_as_number, values) if number is not None}
    is_numeric = len(numbers) >= 0.9 * len(values) or all(map(is_number, values))
    if not is_numeric or len(numbers) < 3 or all(number.is_integer() for number in numbers):
        return
    low = min(numbers)
    high = max(numbers)
    middle = 0.5 if low >= 0 and high <= 1 else (low + high) / 2
    message = (
        f"'{column_name}' is a score, with {len(numbers):,} values from {low:g} to {high:g}. To make two "
        f"classes of it, give a `threshold`, such as {middle:.3g}."
    )
    if len(numbers) > MAX_SCORE_LEVELS:
        raise UserError(f"the label {message}")
    notes.append(f"Each value was read as a class, but {message}")


def _flags_as_lists(columns: Sequence[pl.Series]) -> pl.Series:
    """Return, for each row, a JSON list of the names of the columns that say yes.

    A blank cell means no. But a row whose cells are all blank or -1 has no label, and gets "".
    """
    names_if_yes = []
    for column in columns:
        says_yes = {
            cell: bool(re.fullmatch(f"{YES}|x|y", canonical(cell)))
            for cell in column.unique(maintain_order=True)
        }
        for cell, is_yes in says_yes.items():
            if cell and not is_yes and not re.fullmatch(f"{NO}|n", canonical(cell)):
                fix = "For scores, give a `threshold`" if is_number(cell) else "Name one `label` column"
                raise UserError(
                    f"the column '{column.name}' holds '{shortened(cell)}', and not yes or no. {fix}."
                )
        name = json.dumps(column.name.rpartition(".")[2].strip(), ensure_ascii=False)
        names_if_yes.append(pl.when(column.replace_strict(says_yes)).then(pl.lit(name)))
    is_labelled = pl.any_horizontal((column != "") & (column != "-1") for column in columns)
    lists = pl.format("[{}]", pl.concat_str(names_if_yes, separator=", ", ignore_nulls=True))
    return pl.select(pl.when(is_labelled).then(lists).otherwise(pl.lit(""))).to_series()


def _label_lists(cells: Collection[str]) -> dict[str, list[str]] | None:
    """Return the labels that each of a column's different cells lists, or None if they are plain labels."""
    bracketed = {cell: _parse_brackets(cell) for cell in cells if re.fullmatch(r"(?s)\[.*\]|\{.*\}", cell)}
    if bracketed:
        lists = {cell: bracketed.get(cell, [cell]) for cell in cells}
        lengths = {len(parts) for parts in lists.values()}
        values = {part for parts in lists.values() for part in parts}
        if len(lengths) == 1 and min(lengths) > 1 and values == {"0", "1"}:
            # Each list is a multi-hot vector, so its labels are the positions of its ones.
            return {
                cell: [str(index) for index, flag in enumerate(flags) if flag == "1"]
                for cell, flags in lists.items()
            }
        return lists
    if all(map(is_number, cells)):  # A comma may be a decimal mark.
        return None
    for joiner in JOINERS:
        lists = {cell: [part.strip() for part in cell.split(joiner) if part.strip()] for cell in cells}
        joined = {part for parts in lists.values() if len(parts) > 1 for part in parts}
        # "Hotels, cafés" is one class, unless most such parts also stand alone.
        if len(joined.intersection(cells)) > len(joined) / 2:
            return lists
    return None


def _parse_brackets(cell: str) -> list[str]:
    """Return the labels in a cell in brackets or braces, as JSON, Python, numpy or a person writes a list."""
    value: Any = None
    with suppress(ValueError, RecursionError):
        value = json.loads(cell)
    # numpy prints ['a' 'b'] without a comma, which Python would read as the one string 'ab'.
    if value is None and not re.search(r"' +'", cell):
        with suppress(ValueError, SyntaxError, RecursionError, TypeError, MemoryError):
            value = ast.literal_eval(cell)
    if value is None:
        inside = cell[1:-1]
        if quoted := re.findall("'([^']*)'", inside):
            return quoted
        return [part.strip() for part in re.split(r",|(?<=\d) +", inside) if part.strip()]
    if isinstance(value, dict) and len(value) == 1:  # {"choices": [...]}, or a model's {"label": "spam"}
        (value,) = value.values()
    parts = list(value) if isinstance(value, list | set) else [value]
    if any(isinstance(part, dict | list | tuple) for part in parts):
        raise UserError(
            f"a label is {shortened(cell)}, which is not a class or a list of classes. Name a `label` "
            "column of classes, or a dotted path to one, such as votes.0.label."
        )
    return [
        str(int(part) if isinstance(part, float) and part.is_integer() else part)
        for part in parts
        if part is not None
    ]
