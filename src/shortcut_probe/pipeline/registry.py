"""The stages, the kinds of study and the built-in shortcuts.

Code is named by a string, as "module:name", so that planning a study imports none of it.

A version is part of the cache key. Raise it whenever the maths changes: tests/test_golden.py holds
the numbers of each version.
"""

from dataclasses import dataclass

# The names of the files in a job's folder. docs/cache.md gives their columns.
ROWS = "rows.parquet"
LOSSES = "losses.parquet"
STATES = "states"  # a folder, with one file for each step
PREDICTIONS = "predictions.parquet"
METRICS = "metrics.parquet"
DIRECTIONS = "directions.safetensors"


@dataclass(frozen=True)
class Stage:
    """One step in the chain from a download to the figures."""

    version: int
    code: str  # the function that runs a job of this stage, as "module:name"
    files: tuple[str, ...] = ()  # what a job writes beside its manifest


@dataclass(frozen=True)
class ProbeStage(Stage):
    """A stage that works on stored states and needs no model. Its rule is in `workflow/rules/probe.smk`.

    With `by_layer`, it is run on every snapshot's probe rows, for a run with a cue. Its settings are the
    config section of its name, and its metrics become columns of the tables.
    """

    files: tuple[str, ...] = (METRICS,)
    by_layer: bool = False


_STAGES = "shortcut_probe.pipeline.stages"
_ROWS = "shortcut_probe.pipeline.rows"
_MEASURES = "shortcut_probe.pipeline.measures"

PROBE_STAGES = {
    "probe": ProbeStage(3, f"{_MEASURES}.entanglement:probe", (METRICS, DIRECTIONS), by_layer=True),
    "own_metric": ProbeStage(1, f"{_MEASURES}.entanglement:own_metric"),
    "repair": ProbeStage(1, f"{_MEASURES}.entanglement:repair", ("head.safetensors", PREDICTIONS)),
    "conflict": ProbeStage(2, f"{_MEASURES}.conflict:conflict"),
    "separability": ProbeStage(2, f"{_MEASURES}.separability:separability"),
    "bag_of_words": ProbeStage(1, f"{_MEASURES}.separability:bag_of_words"),
    "project": ProbeStage(1, f"{_MEASURES}.separability:project", ("points.parquet",)),
    "few_labels": ProbeStage(1, f"{_MEASURES}.separability:few_labels", ("curves.parquet",)),
}
# In the order of the chain: a stage reads only what the stages before it have written.
STAGES: dict[str, Stage] = {
    "fetch_model": Stage(1, f"{_STAGES}.fetch:fetch_model"),
    "fetch_data": Stage(1, f"{_STAGES}.fetch:fetch_data", (ROWS,)),
    "check": Stage(2, f"{_STAGES}.check:run"),
    "training_set": Stage(1, f"{_ROWS}.plain_sets:training_set", (ROWS,)),
    "evaluation_set": Stage(1, f"{_ROWS}.plain_sets:evaluation_set", (ROWS,)),
    "dataset": Stage(1, f"{_ROWS}.dataset:dataset", (ROWS,)),
    "check_method": Stage(1, f"{_STAGES}.check_method:run"),
    "finetune": Stage(1, f"{_STAGES}.finetune:run", (LOSSES,)),
    "extract_pretrained": Stage(1, f"{_STAGES}.extract:pretrained", (PREDICTIONS,)),
    "extract_snapshots": Stage(1, f"{_STAGES}.extract:snapshots", (PREDICTIONS,)),
    "extract_final": Stage(1, f"{_STAGES}.extract:final", (PREDICTIONS,)),
    "intervene": Stage(1, f"{_STAGES}.intervene:run", (PREDICTIONS,)),
    **PROBE_STAGES,
    "aggregate": Stage(8, f"{_STAGES}.report:aggregate"),
    "figures": Stage(7, f"{_STAGES}.report:figures"),
}
REPORT_STAGES = ("aggregate", "figures")
ROW_STAGES = ("training_set", "evaluation_set", "dataset")
GPU_STAGES = ("finetune", "extract_pretrained", "extract_snapshots", "extract_final", "intervene")
CHECK_STAGES = ("check", "check_method")  # they use a GPU where there is one, but ask no cluster for one
MODEL_STAGES = (*CHECK_STAGES, *GPU_STAGES)

# For each value of the config key `analysis`, its `Analysis`.
ANALYSES = {
    "entanglement": "shortcut_probe.papers.entanglement:ENTANGLEMENT",
    "separability": "shortcut_probe.papers.separability:SEPARABILITY",
}

NATURAL = "natural"  # the ratio of a run that trains on the source's rows as they are

# The name under which a user's metric is stored, so that renaming it in the config computes nothing again.
OWN_METRIC = "own"
# The versions of the evaluation rows, in which the cue points at the label, is no help, or points elsewhere.
VIEWS = ("aligned", "clean", "conflicting")
# The jobs of a run that the paper's numbered tables and figures can do without: LS where the cue conflicts,
# and the intervention.
EXTRA_ROLES = ("conflict", "untuned_conflict", "intervention")
ERASED = ("cue", "random", "label")  # the directions that an intervention takes out of a layer, one at a time
NOTHING_ERASED = "nothing"
NO_GAP = "no gap"  # the `fault` of a model whose gap is surely within the limit
# The two kinds of probe rows, which docs/entanglement.md compares. In "crossed" rows, the cue is independent
# of the label.
DESIGNS = ("crossed", "applied")
RANDOM_DRAWS = 5  # how many sets of random labels CDRE's control is averaged over
# The probe rows with random labels. Each set's name has its design and its draw.
RANDOM_SETS = {f"random_{design}_{draw}": design for design in DESIGNS for draw in range(RANDOM_DRAWS)}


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
