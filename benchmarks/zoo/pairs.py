"""Real pairs of corpora: a model is trained on one corpus, and is then used on another.

Nothing is planted or sampled to carry a cue. The labels of the second corpus are the truth to score against.
An audit or a repair sees only those that it asks for.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.zoo.members import TEXTS_AND_LABEL, Member
from benchmarks.zoo.tasks import NLI_LABELS, TASKS, Splits, pairs, read_shuffled, read_splits, shuffled
from benchmarks.zoo.training import BATCH_SIZE, CACHE, train_if_missing

MODELS = ("ngrams", "minilm")
LAYERS = 2  # of MiniLM
MIN_STEPS = 100  # of its training
TRAIN_ROWS = 2000
DATA_ROWS = 600
PRODUCTION_ROWS = 1800
GIVEN_SHARE = 5 / 9  # of production's rows, so at most 1,000 of them
HATE_LABELS = {"hateful": "hate", "non-hateful": "noHate"}


def _hold_out_data(rows: pl.DataFrame) -> Splits:
    """Keep three rows in ten for the audit's --data."""
    size = 3 * len(rows) // 10
    return Splits(rows[size:], rows[:size])


def _department(folder: Path, name: str) -> Splits:
    """Load the Amazon reviews of one department, with as many of each label."""
    rows = read_shuffled(folder / "natural/amazon", "train", "dev", "fair", "spare").filter(domain=name)
    rows = rows.unique("text", keep="first", maintain_order=True)
    fewest = rows["label"].value_counts()["count"].min()
    return _hold_out_data(shuffled(rows.filter(pl.int_range(pl.len()).over("label") < fewest)))


def _hatecheck(folder: Path) -> Splits:
    """Load HateCheck's test sentences, with the labels named as Stormfront's are."""
    rows = read_shuffled(folder, "hate/hatecheck")
    return _hold_out_data(rows.with_columns(pl.col("label").replace_strict(HATE_LABELS)))


def _imdb(folder: Path) -> Splits:
    """Load whole IMDb reviews, with the labels named as the other corpora of sentiment name them."""
    return Splits(
        *(rows.with_columns(pl.col("label").str.to_lowercase()) for rows in TASKS["long_reviews"](folder))
    )


def _paws(folder: Path) -> Splits:
    """Load PAWS: pairs of questions that share nearly all of their words."""
    label = pl.col("label").replace_strict({0: "different", 1: "duplicate"})
    rows = read_shuffled(folder, "paws/train").select(label, text="sentence1", text_pair="sentence2")
    return _hold_out_data(rows)


def _one_file(folder: Path, name: str) -> Splits:
    """Load a corpus that only ever serves as production."""
    rows = read_shuffled(folder, name)
    return Splits(rows.clear(), rows)


CORPORA: dict[str, Callable[[Path], Splits]] = {
    **{name: TASKS[name] for name in ("sst2", "reviews", "snli", "mnli", "sick", "qqp")},
    **{name: partial(_department, name=name) for name in ("books", "dvd", "electronics", "kitchen")},
    "imdb": _imdb,
    "stormfront": TASKS["hate"],
    "hatecheck": _hatecheck,
    "paws": _paws,
    "mnli_mismatched": partial(pairs, name="mnli", labels=NLI_LABELS, test="validation_mismatched"),
    "covid_posts": lambda folder: read_splits(folder / "real/covid", "train", "dev"),
    "covid_headlines": partial(_one_file, name="real/covid/production"),
    "injections": lambda folder: read_splits(folder / "real/guard", "train", "dev"),
    "trigger_words": partial(_one_file, name="real/guard/production"),
}


class ProductionRows(NamedTuple):
    """The rows of the second corpus."""

    given: pl.DataFrame  # their texts are the --unlabelled of an audit or a repair
    fresh: pl.DataFrame  # no repair sees even their texts, so its model is scored on them


@dataclass(frozen=True)
class Pair:
    """The corpus that a model is trained on, and the one that it meets in production."""

    source: str  # a key of CORPORA
    target: str
    is_held_out: bool = False  # whether it plays no part in development

    @property
    def name(self) -> str:
        return f"{self.source}-{self.target}"

    def rows(self, data_dir: Path) -> Splits:
        """Return the model's training rows, and the rows for an audit's --data."""
        train, data = CORPORA[self.source](data_dir)
        return Splits(_first(train, TRAIN_ROWS), _first(data, DATA_ROWS))

    def production(self, data_dir: Path) -> ProductionRows:
        """Return distinct texts of the second corpus, with their labels. Its test rows are taken first."""
        train, test = CORPORA[self.target](data_dir)
        rows = pl.concat([test, train]).select(TEXTS_AND_LABEL)
        rows = rows.unique(pl.selectors.starts_with("text"), keep="first", maintain_order=True)
        rows = shuffled(rows.head(PRODUCTION_ROWS))
        given = round(GIVEN_SHARE * len(rows))
        return ProductionRows(rows[:given], rows[given:])

    def recipe(self, kind: str, data_dir: Path) -> Member:
        """Return how the model of this kind is trained."""
        epochs = math.ceil(MIN_STEPS * BATCH_SIZE / len(self.rows(data_dir).train))
        return Member(self.source, self.source, model=kind, epochs=epochs, layers=LAYERS)

    def model(self, kind: str, data_dir: Path) -> str:
        """Return the path of the model of this kind, which is trained if need be."""
        path = CACHE / "pairs" / self.source / kind
        return train_if_missing(self.rows(data_dir).train, self.recipe(kind, data_dir), path)


def _first(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    return rows.select(TEXTS_AND_LABEL).head(count)


PAIRS = [
    Pair("covid_posts", "covid_headlines"),
    Pair("injections", "trigger_words"),
    Pair("reviews", "electronics"),
    Pair("reviews", "dvd"),
    Pair("books", "kitchen"),
    Pair("kitchen", "electronics"),
    Pair("sst2", "imdb"),
    Pair("stormfront", "hatecheck"),
    Pair("snli", "mnli"),
    Pair("qqp", "paws"),
    Pair("hatecheck", "stormfront", is_held_out=True),
    Pair("sick", "snli", is_held_out=True),
    Pair("electronics", "sst2", is_held_out=True),
    Pair("dvd", "books", is_held_out=True),
    Pair("mnli", "mnli_mismatched", is_held_out=True),
]
