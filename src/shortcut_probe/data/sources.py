"""The built-in sources: the data sets that a study can name without giving a file.

This module only describes them, and imports nothing heavy, so that a dry run can use it. `source_rows` reads
their rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial


@dataclass(frozen=True)
class Hub:
    """Where a data set is on the Hugging Face hub."""

    id: str
    config: str | None = None
    revision: str = "main"
    renamed: Mapping[str, str] = field(default_factory=dict)  # our name of a split or column -> the hub's
    note: str | None = None  # a caveat for the user about this copy of the data set


@dataclass(frozen=True)
class Source:
    """What is known of a data set before it is read."""

    title: str  # its name in tables and figures
    labels: tuple[str, ...]  # in the order of their ids
    text_columns: tuple[str, ...]
    positive: str | None = None  # the entanglement study's two classes are this label and all the others
    evaluation_splits: tuple[str, ...] = ("validation",)  # the first is required, the rest optional
    extra_columns: tuple[str, ...] = ()  # kept beside the texts and the label
    hub: Hub | None = None
    generator: str | None = None  # "module:function", for a source that is made and not downloaded
    published_rows: Mapping[str, int] = field(default_factory=dict)  # the labelled rows of each split
    version: int = 1  # part of the cache key: raise it whenever the rows change
    tokens_per_row: int = 40  # roughly, for estimates of cost

    @property
    def task_labels(self) -> list[str]:
        """The entanglement study's negative and positive class, or [] if that study cannot use the source."""
        if not self.positive:
            return []
        others = [label for label in self.labels if label != self.positive]
        negative = others[0] if len(others) == 1 else f"non-{self.positive}"
        return [negative, self.positive]

    @property
    def has_pairs(self) -> bool:
        return len(self.text_columns) == 2


NLI = ("entailment", "neutral", "contradiction")
PARAPHRASE = ("different", "duplicate")
_sentiment = partial(Source, labels=("negative", "positive"), text_columns=("sentence",), positive="positive")
_nli = partial(Source, labels=NLI, text_columns=("premise", "hypothesis"))
_paraphrase = partial(Source, labels=PARAPHRASE)
_CONVERTED = "refs/convert/parquet"  # the hub's Parquet copy of a data set that is a script
_STRESS_NAMES = {
    "numerical": "numerical_reasoning",
    "label": "gold_label",
    "premise": "sentence1",
    "hypothesis": "sentence2",
}
_PAWS_NOTE = "PAWS from the hub is PAWS-Wiki, whose size fits the paper's figures. It is not PAWS-QQP."

SOURCES = {
    "synthetic": _sentiment(
        "synthetic reviews", generator="shortcut_probe.data.synthetic:generate", tokens_per_row=15
    ),
    "sst2": _sentiment(
        "SST-2",
        evaluation_splits=("validation", "test"),
        hub=Hub("nyu-mll/glue", "sst2"),
        published_rows={"train": 67_349, "validation": 872},
        tokens_per_row=15,
    ),
    "mnli": _nli(
        "MNLI",
        positive="entailment",
        evaluation_splits=("validation_matched",),
        hub=Hub("nyu-mll/glue", "mnli"),
        published_rows={"train": 392_702, "validation_matched": 9_815, "validation_mismatched": 9_832},
    ),
    "snli": _nli(
        "SNLI",
        positive="entailment",
        hub=Hub("stanfordnlp/snli", "plain_text"),
        published_rows={"train": 549_367, "validation": 9_842},
        tokens_per_row=26,
    ),
    "qqp": _paraphrase(
        "QQP",
        text_columns=("question1", "question2"),
        positive="duplicate",
        hub=Hub("nyu-mll/glue", "qqp"),
        published_rows={"train": 363_846, "validation": 40_430},
        tokens_per_row=31,
    ),
    "hans": _nli(
        "HANS",
        labels=("entailment", "non-entailment"),
        extra_columns=("heuristic", "subcase"),
        hub=Hub("jhu-cogsci/hans", revision=_CONVERTED),
        published_rows={"validation": 30_000},
        tokens_per_row=19,
    ),
    "sick": _nli(
        "SICK",
        hub=Hub("RobZamp/sick", None, _CONVERTED, {"premise": "sentence_A", "hypothesis": "sentence_B"}),
        published_rows={"train": 4_500, "validation": 500, "test": 4_927},
        tokens_per_row=24,
    ),
    "stress_test": _nli(
        "Stress Test",
        hub=Hub("pietrolesci/stress_tests_nli", renamed=_STRESS_NAMES),
        published_rows={"numerical": 7_596},
        tokens_per_row=56,
    ),
    "paws": _paraphrase(
        "PAWS",
        text_columns=("sentence1", "sentence2"),
        hub=Hub("google-research-datasets/paws", "labeled_final", note=_PAWS_NOTE),
        published_rows={"train": 49_401},
        tokens_per_row=52,
    ),
}
OWN_SOURCE = Source("", (), ("text", "text_pair"))  # all that is known of a user's file before it is read


def source_title(name: str) -> str:
    """Return a source's name for tables and figures. A user's own source goes by its name in the config."""
    return SOURCES[name].title if name in SOURCES else name
