"""Matching labels by name, since files, models and data sets each order and spell them in their own way.

There are two strengths of comparison. `label_key` ignores only how a value was typed, and is used within one
file. `canonical` also ignores the conventions of different tools, and is used between a file and a model.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

SYNONYMS = {"not-entailment": "non-entailment", "not-duplicate": "different"}  # GLUE's names -> ours

# Patterns for the canonical names of the negative and the positive class.
NO = r"-1|0|no|false|neg(ative)?|(not|non)-.+"
YES = r"1|yes|true|pos(itive)?"


def label_order(name: str) -> tuple[Any, ...]:
    """Return a sort key that puts whole numbers first, by value, and then other names alphabetically."""
    return (0, int(name)) if re.fullmatch(r"-?\d+", name) else (1, name.casefold())


def label_key(value: str) -> str:
    """Return a form that is the same for "Positive" and "positive.", and for "1", "1.0" and "1,0"."""
    plain = unicodedata.normalize("NFKC", value).replace("\N{MINUS SIGN}", "-").casefold()
    plain = " ".join(plain.split())
    if whole_number := re.fullmatch(r"'?([+-]?\d{1,18})(?:[.,]0*)?", plain):
        return str(int(whole_number[1]))
    return re.sub(r"(?<=[^\W\d])\.$", "", plain)  # a full stop after a letter


def canonical(name: str) -> str:
    """Return a form that is the same for "not_entailment" and "Non entailment", and for "LABEL_0" and "0".

    Names with the same `label_key` have the same canonical form too.
    """
    plain = re.sub(r"[\s_]+", "-", label_key(name).removeprefix("__label__"))
    return SYNONYMS.get(plain, re.sub(r"^label-(?=\d+$)", "", plain))


def match_labels(
    names: Iterable[str], targets: Sequence[str], mapping: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the target that each name means, after `mapping` has renamed it. Leave out names with no match.

    A match by `label_key` wins over a match by canonical form.
    """
    renamed = {canonical(name): target for name, target in (mapping or {}).items()}
    known = {canonical(target): target for target in targets}
    known |= {label_key(target): target for target in targets}
    matches = {}
    for name in names:
        meant = renamed.get(canonical(name), name)
        target = known.get(label_key(meant), known.get(canonical(meant)))
        if target is not None:
            matches[name] = target
    return matches


def allowed_answers(labels: Iterable[str], outputs: Sequence[str]) -> np.ndarray:
    """Return booleans [rows, outputs] that say which of a model's outputs are correct for each row's label.

    A label that is one of the outputs allows only that one. A label such as "non-entailment", for a model
    that has no such output, allows every output but "entailment".
    """
    names, name_of_row = np.unique(list(labels), return_inverse=True)
    allowed = [
        [output == name if name in outputs else f"non-{output}" != name for output in outputs]
        for name in names
    ]
    return np.array(allowed)[name_of_row]


def no_and_yes(names: Iterable[str]) -> list[str]:
    """Return [negative, positive] if the names are such a pair, as "false" and "true" are, and else [].

    A name and its negation, such as "not spam" and "spam", are a pair too.
    """
    ordered = sorted(names, key=lambda name: not re.fullmatch(NO, canonical(name)))
    if len(ordered) != 2:
        return []
    no, yes = map(canonical, ordered)
    is_pair = re.fullmatch(NO, no) and (re.fullmatch(YES, yes) or no[len("not-") :] == yes)
    return ordered if is_pair else []
