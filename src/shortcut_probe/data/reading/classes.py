"""Which cells of the label column are classes, and what each class is called."""

import re
from collections import Counter
from collections.abc import Mapping

from shortcut_probe.data.labels import NO, YES, canonical, label_key
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import listed

DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")
NO_LABEL = (*DASHES, "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "unlabeled", "unlabelled")
DOUBTFUL = ("-1", "none", "na")  # each is a class in some files, and "no label" in others
RARE = 0.1  # where a doubtful value is a class, it is seldom rarer than this


def markers_of(options: ReadOptions) -> set[str]:
    """The keys of the values that mean "no label"."""
    if options.no_label is not None:
        return {"", *map(label_key, options.no_label)}
    return {""} | ({*map(label_key, NO_LABEL)} - {*map(label_key, options.classes)})


def class_names(counts: Mapping[str, int], options: ReadOptions, notes: list[str]) -> dict[str, str]:
    """For each value that is a label, the name of its class: a whole number, or its commonest spelling."""
    spellings: dict[str, Counter[str]] = {}
    for value, count in sorted(counts.items()):
        spellings.setdefault(label_key(value), Counter())[value] = count
    markers = markers_of(options)
    if options.no_label is None and {"+", "++"} & spellings.keys():
        markers -= {"-", "--"}
        if {"-", "--"} & spellings.keys():
            notes.append("Beside '+', '-' was read as a class. To change that, set `no_label`.")
    for key in DOUBTFUL if options.no_label is None else ():
        if key in spellings and key not in map(label_key, options.classes):
            others = {other: spellings[other] for other in spellings.keys() - markers - {key}}
            is_marker = _is_marker(key, others, spellings[key].total() < RARE * sum(counts.values()))
            markers = markers | {key} if is_marker else markers - {key}
            if key != "na" or not is_marker:
                notes.append(
                    f"'{next(iter(spellings[key]))}' was read as {'no label' if is_marker else 'a class'}. "
                    "To change that, set `no_label`."
                )
    names: dict[str, str] = {}
    for key, forms in spellings.items():
        if key not in markers:
            names |= dict.fromkeys(forms, key if re.fullmatch(r"-?\d+", key) else forms.most_common(1)[0][0])
    merged = [forms for key, forms in spellings.items() if key not in markers and len(forms) > 1]
    notes += [f"Read {listed(map(repr, forms), 5)} as one label." for forms in merged[:3]]
    notes += [f"So too for {len(merged) - 3:,} more labels."] if merged[3:] else []
    return names


def _is_marker(key: str, others: Mapping[str, Counter[str]], is_rare: bool) -> bool:
    if key == "na":  # beside EU and APAC it is North America; beside POS and NEG it is R's missing value
        are_codes = all(re.fullmatch("[A-Z]{2,5}", form) for forms in others.values() for form in forms)
        is_polar = any(re.fullmatch(f"{NO}|{YES}", canonical(other)) for other in others)
        return is_rare or is_polar or not (others and are_codes)
    if key == "-1" and "-2" in others:
        return False
    return (len(others) > 1 and is_rare) or (key == "-1" and {"0", "1", "2"} <= set(others))
