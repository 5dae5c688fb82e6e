"""The stages and shortcuts. Code is referred to by string, so planning imports none of it.

A version is part of the cache key. Raise it whenever the maths changes: tests/test_golden.py holds
the numbers of each version.
"""

from dataclasses import dataclass

ROWS, LOSSES, STATES = "rows.parquet", "losses.parquet", "states"
PREDICTIONS, METRICS = "predictions.parquet", "metrics.parquet"


@dataclass(frozen=True)
class Stage:
    version: int
    code: str
    files: tuple[str, ...] = ()  # that it writes beside its manifest


@dataclass(frozen=True)
class ProbeStage(Stage):
    """It works on stored states, and gets its rule from this entry.

    With `by_layer`, the entanglement study runs it on every snapshot's probe rows. Its settings are the
    config section of its name, and its metrics become columns of the tables.
    """

    files: tuple[str, ...] = (METRICS,)
    by_layer: bool = False


_SHARED = "shortcut_probe.pipeline.stages"
_ENTANGLEMENT = "shortcut_probe.papers.entanglement.stages"
_SEPARABILITY = "shortcut_probe.papers.separability"
STAGES = {
    "fetch_model": Stage(1, f"{_SHARED}.fetch:fetch_model"),
    "fetch_data": Stage(1, f"{_SHARED}.fetch:fetch_data", (ROWS,)),
    "check": Stage(2, f"{_SHARED}.check:run"),
    "dataset": Stage(1, f"{_ENTANGLEMENT}:dataset", (ROWS,)),
    "training_set": Stage(1, f"{_SEPARABILITY}.rows:training_set", (ROWS,)),
    "evaluation_set": Stage(1, f"{_SEPARABILITY}.rows:evaluation_set", (ROWS,)),
    "check_method": Stage(1, f"{_SHARED}.check_method:run"),
    "finetune": Stage(1, f"{_SHARED}.finetune:run", (LOSSES,)),
    "extract_pretrained": Stage(1, f"{_SHARED}.extract:pretrained", (PREDICTIONS,)),
    "extract_snapshots": Stage(1, f"{_SHARED}.extract:snapshots", (PREDICTIONS,)),
    "extract_final": Stage(1, f"{_SHARED}.extract:final", (PREDICTIONS,)),
    "probe": ProbeStage(3, f"{_ENTANGLEMENT}:probe", (METRICS, "directions.safetensors"), by_layer=True),
    "own_metric": ProbeStage(1, f"{_ENTANGLEMENT}:own_metric"),
    "repair": ProbeStage(1, f"{_ENTANGLEMENT}:repair", ("head.safetensors", PREDICTIONS)),
    "separability": ProbeStage(2, f"{_SEPARABILITY}.probing:separability"),
    "bag_of_words": ProbeStage(1, f"{_SEPARABILITY}.probing:bag_of_words"),
    "project": ProbeStage(1, f"{_SEPARABILITY}.probing:project", ("points.parquet",)),
    "few_labels": ProbeStage(1, f"{_SEPARABILITY}.probing:few_labels", ("curves.parquet",)),
    "aggregate": Stage(6, f"{_SHARED}.report:aggregate"),
    "figures": Stage(5, f"{_SHARED}.report:figures"),
}
REPORT_STAGES = ("aggregate", "figures")
GPU_STAGES = ("finetune", "extract_pretrained", "extract_snapshots", "extract_final")
CHECK_STAGES = ("check", "check_method")  # they use a GPU where there is one, but ask no cluster for one
MODEL_STAGES = (*CHECK_STAGES, *GPU_STAGES)
PROBE_STAGES = {name: stage for name, stage in STAGES.items() if isinstance(stage, ProbeStage)}

OWN_METRIC = "own"  # what the stage calls it, so that a new name in the config computes nothing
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
