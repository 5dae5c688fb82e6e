"""The sets that a model can be scored on. A version is part of the cache key."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvaluationSet:
    title: str
    version: int
    source: str
    splits: tuple[str, ...]
    suffixes: tuple[str, str] = ("", "")  # added to the premise and the hypothesis


_MISMATCHED = ("validation_mismatched",)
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
