"""Matching labels by name. Files, models and data sets order them differently, and spell them so."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

SPELLINGS = {"not-entailment": "non-entailment", "not-duplicate": "different"}

NO, YES = r"-1|0|no|false|neg(ative)?|(not|non)-.+", r"1|yes|true|pos(itive)?"


def label_order(name: str) -> tuple[Any, ...]:
    return (0, int(name)) if re.fullmatch(r"-?\d+", name) else (1, name.casefold())


def label_key(value: str) -> str:
    """The same for "Positive" and "positive.", and for 1, 1.0 and "1,0"."""
    plain = " ".join(unicodedata.normalize("NFKC", value).replace("\N{MINUS SIGN}", "-").casefold().split())
    whole = re.fullmatch(r"'?([+-]?\d{1,18})(?:[.,]0*)?", plain)
    return str(int(whole[1])) if whole else re.sub(r"(?<=[^\W\d])\.$", "", plain)


def canonical(name: str) -> str:
    """Also the same for "not_entailment" and "non-entailment", and for LABEL_0 and 0."""
    plain = re.sub(r"[\s_]+", "-", label_key(name).removeprefix("__label__"))
    return SPELLINGS.get(plain, re.sub(r"^label-(?=\d+$)", "", plain))


def match_labels(
    names: Iterable[str], targets: Sequence[str], mapping: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The target that each name means, after `mapping` has renamed it. A name with no match is left out."""
    renamed = {canonical(name): target for name, target in (mapping or {}).items()}
    known = {canonical(target): target for target in targets} | {
        label_key(target): target for target in targets
    }
    meant = {name: renamed.get(canonical(name), name) for name in names}
    found = {name: known.get(label_key(word), known.get(canonical(word))) for name, word in meant.items()}
    return {name: target for name, target in found.items() if target is not None}


def allowed_answers(labels: Iterable[str], outputs: Sequence[str]) -> np.ndarray:
    """[rows, outputs]: which predictions are correct. A label such as non-entailment allows all but one."""
    names, rows = np.unique(list(labels), return_inverse=True)
    allowed = [
        [out == name if name in outputs else f"non-{out}" != name for out in outputs] for name in names
    ]
    return np.array(allowed)[rows]


def no_and_yes(names: Iterable[str]) -> list[str]:
    """Two names such as false and true, or spam and not spam, with the negative one first. Else nothing."""
    ordered = sorted(names, key=lambda name: not re.fullmatch(NO, canonical(name)))
    if len(ordered) != 2 or not re.fullmatch(NO, no := canonical(ordered[0])):
        return []
    return ordered if re.fullmatch(YES, yes := canonical(ordered[1])) or no[4:] == yes else []
