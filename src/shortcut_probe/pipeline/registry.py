"""The stages, the kinds of study and the built-in shortcuts.

The pipeline's own stages are listed here. `shortcut_probe.papers` adds the stages and the analyses of the two
papers. Code is named by a string, as "module:name", so that planning a study imports none of it.

A version is part of the cache key. Raise it whenever the maths changes: tests/test_golden.py holds
the numbers of each version.
"""

from collections.abc import Mapping
from dataclasses import dataclass

# The names of the files in a job's folder. docs/cache.md gives their columns.
ROWS = "rows.parquet"
LOSSES = "losses.parquet"
STATES = "states"  # a folder, with one file for each step
PREDICTIONS = "predictions.parquet"
METRICS = "metrics.parquet"


@dataclass(frozen=True)
class Stage:
    """One step in the chain from a download to the figures."""

    version: int
    code: str  # the function that runs a job of this stage, as "module:name"
    files: tuple[str, ...] = ()  # what a job writes beside its manifest


@dataclass(frozen=True)
class ProbeStage(Stage):
    """A stage that works on stored states and needs no model. Its rule is in `workflow/rules/probe.smk`.

    With `by_layer`, the entanglement study runs it on every snapshot's probe rows. Its settings are the
    config section of its name, and its metrics become columns of the tables.
    """

    files: tuple[str, ...] = (METRICS,)
    by_layer: bool = False


_STAGES = "shortcut_probe.pipeline.stages"
# In the order of the chain: a stage reads only what the stages before it have written.
STAGES = {
    "fetch_model": Stage(1, f"{_STAGES}.fetch:fetch_model"),
    "fetch_data": Stage(1, f"{_STAGES}.fetch:fetch_data", (ROWS,)),
    "check": Stage(2, f"{_STAGES}.check:run"),
    "check_method": Stage(1, f"{_STAGES}.check_method:run"),
    "finetune": Stage(1, f"{_STAGES}.finetune:run", (LOSSES,)),
    "extract_pretrained": Stage(1, f"{_STAGES}.extract:pretrained", (PREDICTIONS,)),
    "extract_snapshots": Stage(1, f"{_STAGES}.extract:snapshots", (PREDICTIONS,)),
    "extract_final": Stage(1, f"{_STAGES}.extract:final", (PREDICTIONS,)),
    "aggregate": Stage(6, f"{_STAGES}.report:aggregate"),
    "figures": Stage(5, f"{_STAGES}.report:figures"),
}
REPORT_STAGES = ("aggregate", "figures")
GPU_STAGES = ("finetune", "extract_pretrained", "extract_snapshots", "extract_final")
CHECK_STAGES = ("check", "check_method")  # they use a GPU where there is one, but ask no cluster for one
MODEL_STAGES = (*CHECK_STAGES, *GPU_STAGES)
PROBE_STAGES: dict[str, ProbeStage] = {}  # `register_stages` fills it
ANALYSES: dict[str, str] = {}  # for each value of the config key `analysis`, the name of its `Analysis`


def register_stages(stages: Mapping[str, Stage], before: str) -> None:
    """Put stages into the chain, just ahead of the stage that `before` names."""
    chain = list(STAGES.items())
    position = list(STAGES).index(before)
    chain[position:position] = stages.items()
    STAGES.clear()
    STAGES.update(chain)
    PROBE_STAGES.update({name: stage for name, stage in stages.items() if isinstance(stage, ProbeStage)})


# The name under which a user's metric is stored, so that renaming it in the config computes nothing again.
OWN_METRIC = "own"
# The versions of the evaluation rows, in which the cue points at the label, is no help, or points elsewhere.
VIEWS = ("aligned", "clean", "conflicting")
# The two kinds of probe rows, which docs/entanglement.md compares. In "crossed" rows, the cue is independent
# of the label.
DESIGNS = ("crossed", "applied")


@dataclass(frozen=True)
class ShortcutEntry:
    """A cue that the entanglement study can plant in its training rows."""

    title: str  # for the tables
    version: int
    code: str  # the function that builds it, as "module:name"
    needs_pairs: bool = False  # whether each row must have two texts
    neutral_ratio: float = 0.0  # the ratio at which the cue says nothing about the label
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
OWN_SHORTCUT = ShortcutEntry("", 1, "", neutral_ratio=0.5)  # stands for every cue of a user's
