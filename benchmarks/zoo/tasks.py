"""The zoo's data sets, as training and held-out rows with the columns text, label and perhaps text_pair."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

Splits = tuple[pl.DataFrame, pl.DataFrame]
SENTIMENT = pl.col("label").replace_strict({0: "negative", 1: "positive"})


def shuffled(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(fraction=1, shuffle=True, seed=0)


def _last(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([rows[-1000:], rows[-3000:-1000]])


def _parquet(folder: Path, *names: str) -> pl.DataFrame:
    return shuffled(pl.concat([pl.read_parquet(folder / f"{name}.parquet") for name in names]))


def sst2(folder: Path) -> Splits:
    train, test = (
        _parquet(folder, name).select(SENTIMENT, text="sentence") for name in ("sst2/train", "sst2/test")
    )
    return train.head(2000), test


def reviews(folder: Path) -> Splits:
    rows = _parquet(folder, "words/reviews").with_columns(SENTIMENT)
    return rows.head(1600), _last(rows)


def long_reviews(folder: Path) -> Splits:
    train, test = (
        pl.read_csv(folder / f"as-found/cad_sentiment_orig_{name}.tsv", separator="\t").select(
            text="Text", label="Sentiment"
        )
        for name in ("train", "test")
    )
    return shuffled(train).head(1200), shuffled(test)


def banking(folder: Path) -> Splits:
    return _parquet(folder, "banking77/train").head(4000), _parquet(folder, "banking77/test")


def delivery(folder: Path) -> Splits:
    rows = _parquet(folder, "waimai/train").with_columns(SENTIMENT)
    return rows.head(3000), _last(rows)


def hate(folder: Path) -> Splits:
    return _parquet(folder, "hate/stormfront-train"), _parquet(folder, "hate/stormfront-validation")


def maze(shortcut: str, *tests: str) -> Callable[[Path], Splits]:
    names = [f"maze/{shortcut}-{name}" for name in tests]
    return lambda folder: (_parquet(folder, f"maze/{shortcut}-train"), _parquet(folder, *names))


def plain_maze(shortcut: str, cue: str) -> Callable[[Path], Splits]:
    """The maze's rows, without what the pattern `cue` matches."""

    def splits(folder: Path) -> Splits:
        train, test = maze(shortcut, "test")(folder)
        clean = pl.col("text").str.replace_all(cue, "")
        return train.with_columns(clean), test.with_columns(clean)

    return splits


def pairs(name: str, labels: list[str]) -> Callable[[Path], Splits]:
    def splits(folder: Path) -> Splits:
        train, test = (
            _parquet(folder, f"{name}/{part}").select(
                pl.col("label").replace_strict(dict(enumerate(labels))),
                text=pl.col("^(premise|question1)$"),
                text_pair=pl.col("^(hypothesis|question2)$"),
            )
            for part in ("train", "validation")
        )
        return train.head(10_000), test.head(3000)

    return splits


MAZES = {"maze_word": "single-word", "maze_category": "category", "maze_tone": "tone"}
TASKS: dict[str, Callable[[Path], Splits]] = {
    **{task.__name__: task for task in (sst2, reviews, long_reviews, banking, delivery, hate)},
    "emotions": plain_maze("category", r"^I wrote this review in [^.]+\.\s*"),
    "maze_no_word": plain_maze("single-word", r"(?i)honestly,?\s*"),
    "maze_word": maze("single-word", "test"),
    "maze_category": maze("category", "test"),
    "maze_tone": maze("tone", "test", "anti"),  # a style cannot be edited, so some rows must conflict
    "snli": pairs("snli", ["entailment", "neutral", "contradiction"]),
    "qqp": pairs("qqp", ["different", "duplicate"]),
}
