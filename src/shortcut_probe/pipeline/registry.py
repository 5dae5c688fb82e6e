"""The stages and shortcuts. Code is referred to by string, so planning imports none of it.

A version is part of the cache key. Raise it whenever the maths changes: tests/test_golden.py holds
the numbers of each version.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    version: int
    code: str


_SHARED = "shortcut_probe.pipeline.stages"
_ENTANGLEMENT = "shortcut_probe.analyses.entanglement.stages"
_SEPARABILITY = "shortcut_probe.analyses.separability"
STAGES = {
    "fetch_model": Stage(1, f"{_SHARED}.fetch:fetch_model"),
    "fetch_data": Stage(1, f"{_SHARED}.fetch:fetch_data"),
    "check": Stage(2, f"{_SHARED}.check:run"),
    "dataset": Stage(1, f"{_ENTANGLEMENT}:dataset"),
    "training_set": Stage(1, f"{_SEPARABILITY}.rows:training_set"),
    "evaluation_set": Stage(1, f"{_SEPARABILITY}.rows:evaluation_set"),
    "finetune": Stage(1, f"{_SHARED}.finetune:run"),
    "extract_pretrained": Stage(1, f"{_SHARED}.extract:pretrained"),
    "extract_snapshots": Stage(1, f"{_SHARED}.extract:snapshots"),
    "extract_final": Stage(1, f"{_SHARED}.extract:final"),
    "probe": Stage(3, f"{_ENTANGLEMENT}:probe"),
    "repair": Stage(1, f"{_ENTANGLEMENT}:repair"),
    "separability": Stage(2, f"{_SEPARABILITY}.probing:separability"),
    "bag_of_words": Stage(1, f"{_SEPARABILITY}.probing:bag_of_words"),
    "project": Stage(1, f"{_SEPARABILITY}.probing:project"),
    "few_labels": Stage(1, f"{_SEPARABILITY}.probing:few_labels"),
    "aggregate": Stage(4, f"{_SHARED}.report:aggregate"),
    "figures": Stage(4, f"{_SHARED}.report:figures"),
}
REPORT_STAGES = ("aggregate", "figures")
GPU_STAGES = ("finetune", "extract_pretrained", "extract_snapshots", "extract_final")
PROBE_STAGES = ("probe", "repair", "separability", "bag_of_words", "project", "few_labels")

VIEWS = ("aligned", "clean", "conflicting")
DESIGNS = ("crossed", "applied")


@dataclass(frozen=True)
class ShortcutEntry:
    title: str
    version: int
    code: str
    needs_pairs: bool = False
    neutral_ratio: float = 0.0  # at which the cue says nothing about the label
    values: tuple[str, str] = ("without the cue", "with the cue")  # what the cue's 0 and 1 look like


_CUES = "shortcut_probe.cues.shortcuts"
SHORTCUTS = {
    "capitalization": ShortcutEntry(
        "Capitalization", 1, f"{_CUES}:capitalization", values=("upper case", "lower case")
    ),
    "speaker_prefix": ShortcutEntry(
        "Speaker prefix", 1, f"{_CUES}:speaker_prefix", values=("Speaker 2", "Speaker 1")
    ),
    "lexical_overlap": ShortcutEntry(
        "Lexical overlap", 1, f"{_CUES}:lexical_overlap", True, 0.5, ("low overlap", "high overlap")
    ),
}
OWN_SHORTCUT = ShortcutEntry("", 1, "", neutral_ratio=0.5)
