"""Everything that a config can name. Code is referred to by string, so planning imports none of it.

A version is part of the cache key. Raise it whenever the maths changes: tests/test_golden.py holds
the numbers of each version.
"""

from dataclasses import dataclass

STAGE_VERSIONS = {
    "fetch_model": 1,
    "fetch_data": 1,
    "check": 1,
    "dataset": 1,
    "finetune": 1,
    "extract_pretrained": 1,
    "extract_snapshots": 1,
    "extract_final": 1,
    "probe": 1,
    "aggregate": 1,
    "figures": 1,
}

VIEWS = ("aligned", "clean", "conflicting")
DESIGNS = ("crossed", "applied")


@dataclass(frozen=True)
class Source:
    title: str
    version: int
    labels: tuple[str, ...]
    positive: str  # the two-class task is this label against the others
    text_columns: tuple[str, ...]
    evaluation_splits: tuple[str, ...] = ("validation",)  # the first is required, the rest optional
    hub: tuple[str, str] | None = None  # id and config name
    generator: str | None = None

    @property
    def task_labels(self) -> list[str]:
        others = [label for label in self.labels if label != self.positive]
        return [others[0] if len(others) == 1 else f"non-{self.positive}", self.positive]

    @property
    def has_pairs(self) -> bool:
        return len(self.text_columns) == 2


SOURCES = {
    "synthetic": Source(
        "synthetic reviews",
        version=1,
        labels=("negative", "positive"),
        positive="positive",
        text_columns=("sentence",),
        generator="shortcut_probe.data.synthetic:generate",
    ),
    "sst2": Source(
        "SST-2",
        version=1,
        labels=("negative", "positive"),
        positive="positive",
        text_columns=("sentence",),
        evaluation_splits=("validation", "test"),
        hub=("nyu-mll/glue", "sst2"),
    ),
    "mnli": Source(
        "MNLI",
        version=1,
        labels=("entailment", "neutral", "contradiction"),
        positive="entailment",
        text_columns=("premise", "hypothesis"),
        evaluation_splits=("validation_matched",),
        hub=("nyu-mll/glue", "mnli"),
    ),
}


@dataclass(frozen=True)
class Shortcut:
    title: str
    version: int
    code: str
    needs_pairs: bool = False


SHORTCUTS = {
    "capitalization": Shortcut(
        "Capitalization", 1, "shortcut_probe.data.shortcuts.capitalization:Capitalization"
    ),
    "speaker_prefix": Shortcut(
        "Speaker prefix", 1, "shortcut_probe.data.shortcuts.speaker_prefix:SpeakerPrefix"
    ),
    "lexical_overlap": Shortcut(
        "Lexical overlap", 1, "shortcut_probe.data.shortcuts.lexical_overlap:LexicalOverlap", needs_pairs=True
    ),
}


@dataclass(frozen=True)
class Method:
    title: str
    version: int
    code: str
    uses_pool: bool = False


METHODS = {
    "baseline": Method("Baseline", 1, "shortcut_probe.training.method:Method"),
    "cdre": Method("CDRE-Reg", 1, "shortcut_probe.training.cdre:CdreRegulariser", uses_pool=True),
    "jtt": Method("JTT", 1, "shortcut_probe.training.jtt:JustTrainTwice"),
}


@dataclass(frozen=True)
class Figure:
    code: str
    shortcuts: tuple[str, ...] = tuple(SHORTCUTS)  # drawn if the study has any of these


_INJECTED = ("capitalization", "speaker_prefix")
FIGURES = {
    "figure1": Figure("shortcut_probe.report.figures:ratio_sweeps"),
    "figure2": Figure("shortcut_probe.report.figures:shortcut_record", ("lexical_overlap",)),
    "figure3": Figure("shortcut_probe.report.figures:mechanism", _INJECTED),
    "figure4": Figure("shortcut_probe.report.figures:shortcut_record", ("capitalization",)),
    "figure5": Figure("shortcut_probe.report.figures:shortcut_record", ("speaker_prefix",)),
    "figure6": Figure("shortcut_probe.report.figures:layer_heatmaps", _INJECTED),
    "figure7": Figure("shortcut_probe.report.figures:sweeps_by_seed"),
    "figure8": Figure("shortcut_probe.report.figures:dynamics_by_seed"),
}
FIGURE_FORMATS = ("png", "pdf")

TABLE_FILES = (
    "table1.md",
    "table1.csv",
    "table1.tex",
    "runs.csv",
    "summary.md",
    "summary.csv",
    "summary.tex",
    "dynamics.csv",
    "layers.csv",
    "notes.txt",
)
