"""Everything that a config can name. Code is referred to by string, so planning imports none of it.

A version is part of the cache key. Raise it whenever the maths changes: tests/test_golden.py holds
the numbers of each version.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

STAGE_VERSIONS = {
    "fetch_model": 1,
    "fetch_data": 1,
    "check": 1,
    "dataset": 1,
    "training_set": 1,
    "evaluation_set": 1,
    "finetune": 1,
    "extract_pretrained": 1,
    "extract_snapshots": 1,
    "extract_final": 1,
    "probe": 2,
    "repair": 1,
    "separability": 1,
    "bag_of_words": 1,
    "project": 1,
    "few_labels": 1,
    "aggregate": 2,
    "figures": 2,
}

VIEWS = ("aligned", "clean", "conflicting")
DESIGNS = ("crossed", "applied")
STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)  # the values of C that a head refit tries


@dataclass(frozen=True)
class Hub:
    id: str
    config: str | None = None
    revision: str = "main"
    renamed: Mapping[str, str] = field(default_factory=dict)  # our name of a split or column -> the hub's
    note: str | None = None


@dataclass(frozen=True)
class Source:
    title: str
    version: int
    labels: tuple[str, ...]
    text_columns: tuple[str, ...]
    positive: str | None = None  # the entanglement study's two classes are this label and the others
    evaluation_splits: tuple[str, ...] = ("validation",)  # the first is required, the rest optional
    extra_columns: tuple[str, ...] = ()
    hub: Hub | None = None
    generator: str | None = None
    published_rows: Mapping[str, int] = field(default_factory=dict)  # labelled rows, by split
    tokens_per_row: int = 40  # roughly, for estimates of cost

    @property
    def task_labels(self) -> list[str]:
        if not self.positive:
            return []
        others = [label for label in self.labels if label != self.positive]
        return [others[0] if len(others) == 1 else f"non-{self.positive}", self.positive]

    @property
    def has_pairs(self) -> bool:
        return len(self.text_columns) == 2


SENTIMENT = ("negative", "positive")
NLI = ("entailment", "neutral", "contradiction")
PARAPHRASE = ("different", "duplicate")
_PAIR = ("premise", "hypothesis")
_CONVERTED = "refs/convert/parquet"  # the hub's Parquet copy of a data set that is a script

SOURCES = {
    "synthetic": Source(
        "synthetic reviews",
        1,
        SENTIMENT,
        ("sentence",),
        positive="positive",
        generator="shortcut_probe.data.synthetic:generate",
        tokens_per_row=15,
    ),
    "sst2": Source(
        "SST-2",
        1,
        SENTIMENT,
        ("sentence",),
        positive="positive",
        evaluation_splits=("validation", "test"),
        hub=Hub("nyu-mll/glue", "sst2"),
        published_rows={"train": 67_349, "validation": 872},
        tokens_per_row=15,
    ),
    "mnli": Source(
        "MNLI",
        1,
        NLI,
        _PAIR,
        positive="entailment",
        evaluation_splits=("validation_matched",),
        hub=Hub("nyu-mll/glue", "mnli"),
        published_rows={"train": 392_702, "validation_matched": 9_815, "validation_mismatched": 9_832},
    ),
    "snli": Source(
        "SNLI",
        1,
        NLI,
        _PAIR,
        positive="entailment",
        hub=Hub("stanfordnlp/snli", "plain_text"),
        published_rows={"train": 549_367, "validation": 9_842},
        tokens_per_row=26,
    ),
    "qqp": Source(
        "QQP",
        1,
        PARAPHRASE,
        ("question1", "question2"),
        positive="duplicate",
        hub=Hub("nyu-mll/glue", "qqp"),
        published_rows={"train": 363_846, "validation": 40_430},
        tokens_per_row=31,
    ),
    "hans": Source(
        "HANS",
        1,
        ("entailment", "non-entailment"),
        _PAIR,
        extra_columns=("heuristic", "subcase"),
        hub=Hub("jhu-cogsci/hans", revision=_CONVERTED),
        published_rows={"validation": 30_000},
        tokens_per_row=19,
    ),
    "sick": Source(
        "SICK",
        1,
        NLI,
        _PAIR,
        hub=Hub("RobZamp/sick", None, _CONVERTED, {"premise": "sentence_A", "hypothesis": "sentence_B"}),
        published_rows={"train": 4_500, "validation": 500, "test": 4_927},
        tokens_per_row=24,
    ),
    "stress_test": Source(
        "Stress Test",
        1,
        NLI,
        _PAIR,
        hub=Hub(
            "pietrolesci/stress_tests_nli",
            renamed={
                "numerical": "numerical_reasoning",
                "premise": "sentence1",
                "hypothesis": "sentence2",
                "label": "gold_label",
            },
        ),
        published_rows={"numerical": 7_596},
        tokens_per_row=56,
    ),
    "paws": Source(
        "PAWS",
        1,
        PARAPHRASE,
        ("sentence1", "sentence2"),
        hub=Hub(
            "google-research-datasets/paws",
            "labeled_final",
            note="PAWS from the hub is PAWS-Wiki. For the paper's PAWS-QQP, use data_dir.",
        ),
        published_rows={"train": 11_988},
        tokens_per_row=52,
    ),
}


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


@dataclass(frozen=True)
class Shortcut:
    title: str
    version: int
    code: str
    needs_pairs: bool = False
    neutral_ratio: float = 0.0  # at which the cue says nothing about the label


SHORTCUTS = {
    "capitalization": Shortcut(
        "Capitalization", 1, "shortcut_probe.data.shortcuts.capitalization:Capitalization"
    ),
    "speaker_prefix": Shortcut(
        "Speaker prefix", 1, "shortcut_probe.data.shortcuts.speaker_prefix:SpeakerPrefix"
    ),
    "lexical_overlap": Shortcut(
        "Lexical overlap",
        1,
        "shortcut_probe.data.shortcuts.lexical_overlap:LexicalOverlap",
        True,
        neutral_ratio=0.5,
    ),
}


OWN_SOURCE = Source("", 1, (), ("text", "text_pair"))  # all that is known of a user's file before it is read
OWN_SHORTCUT = Shortcut("", 1, "shortcut_probe.data.shortcuts.own:OwnCue", neutral_ratio=0.5)


@dataclass(frozen=True)
class Method:
    title: str
    version: int
    code: str
    needs: Literal["pool", "cues"] | None = None  # extra labels: the pool's, or each training row's cue
    section: str | None = None  # of the config
    refits: bool = False  # it trains nothing, and gives the baseline's run a new last layer


_TRAINING, _REPAIR = "shortcut_probe.training", "shortcut_probe.repair"
METHODS = {
    "baseline": Method("Baseline", 1, f"{_TRAINING}.method:Method"),
    "cdre": Method("CDRE-Reg", 1, f"{_TRAINING}.cdre:CdreRegulariser", "pool", "cdre"),
    "jtt": Method("JTT", 1, f"{_TRAINING}.jtt:JustTrainTwice", section="jtt"),
    "adaptive_cdre": Method("Adaptive CDRE", 1, f"{_TRAINING}.adaptive_cdre:AdaptiveCdre", "pool", "cdre"),
    "pooled": Method("Pool added", 1, f"{_TRAINING}.pooled:PoolAdded", "pool"),
    "groupdro": Method("GroupDRO", 1, f"{_TRAINING}.groupdro:GroupDro", "cues", "groupdro"),
    "poe": Method("Product of experts", 1, f"{_TRAINING}.poe:ProductOfExperts", "cues", "poe"),
    "dfr": Method("Head refit", 1, f"{_REPAIR}.refit:Refit", "pool", "refit", refits=True),
    "leace": Method("LEACE + refit", 1, f"{_REPAIR}.leace:ErasedRefit", "pool", "refit", refits=True),
}
