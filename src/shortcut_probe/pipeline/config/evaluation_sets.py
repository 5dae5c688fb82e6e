"""The built-in evaluation sets, which a config names under `evaluate`.

A model is fine-tuned on a *source*. Its *ordinary* sets are like its training rows, and the others are
challenge sets.
"""

from dataclasses import dataclass

from shortcut_probe.data.sources import source_title

_NLI_SETS = ["mnli_m", "mnli_mm", "snli", "sick", "hans", "st_lm", "st_n", "st_wo", "st_nu"]
# For each built-in source: all the sets that its models can answer, and those that are like its rows.
DEFAULT_SETS = {"mnli": _NLI_SETS, "snli": _NLI_SETS, "qqp": ["qqp", "paws"]}
ORDINARY_SETS = {"mnli": ["mnli_m", "mnli_mm"], "snli": ["snli"], "qqp": ["qqp"]}


@dataclass(frozen=True)
class EvaluationSet:
    """How an evaluation set is made from the splits of a source."""

    title: str
    version: int  # part of the set's cache key
    source: str
    splits: tuple[str, ...]
    suffixes: tuple[str, str] = ("", "")  # added to the premise and the hypothesis


_MISMATCHED = ("validation_mismatched",)
# "st" is the Stress Test: length mismatch, negation, word overlap and numerical reasoning.
EVALUATION_SETS = {
    "mnli_m": EvaluationSet("MNLI-m", 1, "mnli", ("validation_matched",)),
    "mnli_mm": EvaluationSet("MNLI-mm", 1, "mnli", _MISMATCHED),
    "snli": EvaluationSet("SNLI", 1, "snli", ("validation",)),
    "sick": EvaluationSet("SICK", 1, "sick", ("train", "validation", "test")),
    "hans": EvaluationSet("HANS", 1, "hans", ("validation",)),
    "st_lm": EvaluationSet("ST-LM", 1, "mnli", _MISMATCHED, (5 * " and true is true", "")),
    "st_n": EvaluationSet("ST-N", 1, "mnli", _MISMATCHED, ("", " and false is not true")),
    "st_wo": EvaluationSet("ST-WO", 1, "mnli", _MISMATCHED, ("", " and true is true")),
    "st_nu": EvaluationSet("ST-NU", 1, "stress_test", ("numerical",)),
    "qqp": EvaluationSet("QQP", 1, "qqp", ("validation",)),
    "paws": EvaluationSet("PAWS", 1, "paws", ("train",)),
}


def ordinary_sets(source: str) -> list[str]:
    """Return the sets that are like a source's training rows.

    Any source without built-in sets has one such set, which has the source's name and holds its validation
    rows.
    """
    return ORDINARY_SETS.get(source, [source])


def set_title(name: str) -> str:
    """Return a set's name for readers. A sample of training rows, such as "mnli_train", has its source's."""
    if name in EVALUATION_SETS:
        return EVALUATION_SETS[name].title
    return source_title(name.removesuffix("_train"))
