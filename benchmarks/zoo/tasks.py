"""The zoo's data sets. `TASKS` maps each name to a function that loads it from the data folder.

Every table has the columns `text` and `label`, and perhaps a second text. Any further column says which
rows have the true cue, and no audit sees it. results/measured/detection.md lists the files and sources.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

SENTIMENT = pl.col("label").replace_strict({0: "negative", 1: "positive"})
NLI_LABELS = ["entailment", "neutral", "contradiction"]
# These data sets came with a known shortcut, and with a file of rows on which that shortcut fails.
NATURAL = ("amazon", "tickets", "newsgroups", "fake-news", "cebab", "hc3", "fever", "preferences")
# These data sets must play no part in developing the audit, so that they can test it.
HELD_OUT = ("questions", "pros_cons", "newswire", "tweets", "opinions", "mnli", "sick")
# The tasks from the Shortcut Maze (Zhou et al., 2024), with the names of their files.
MAZES = {"maze_word": "single-word", "maze_category": "category", "maze_tone": "tone"}


class Splits(NamedTuple):
    """The training rows of a data set, and the test rows from which an audit's --data is taken."""

    train: pl.DataFrame
    test: pl.DataFrame


def shuffled(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows in a random order that is the same on every call."""
    return rows.sample(fraction=1, shuffle=True, seed=0)


def read_shuffled(folder: Path, *names: str) -> pl.DataFrame:
    """Read these Parquet files, named without their suffix, into one shuffled table."""
    return shuffled(pl.concat([pl.read_parquet(folder / f"{name}.parquet") for name in names]))


def read_splits(folder: Path, train: str, *tests: str) -> Splits:
    """Read one Parquet file as the training rows, and the others as the test rows."""
    return Splits(read_shuffled(folder, train), read_shuffled(folder, *tests))


def _each(splits: Splits, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Splits:
    """Apply the same change to the training rows and the test rows."""
    return Splits(change(splits.train), change(splits.test))


def _hold_out_a_third(rows: pl.DataFrame) -> Splits:
    """Drop repeated texts, and keep a random third of the rows, but at most 5,000, for the test."""
    rows = shuffled(rows.unique("text", keep="first", maintain_order=True))
    test_size = min(len(rows) // 3, 5000)
    return Splits(rows[test_size:], rows[:test_size])


def sst2(folder: Path) -> Splits:
    """Load SST-2: sentiment of phrases and sentences from film reviews."""
    splits = read_splits(folder, "sst2/train", "sst2/test")
    return _each(splits, lambda rows: rows.select(SENTIMENT, text="sentence"))


def sentiment_file(folder: Path, name: str) -> Splits:
    """Load one file with the labels 0 and 1, and keep its last 3,000 rows for the test.

    The very last 1,000 are put first, which makes them the rows that an audit gets.
    """
    rows = read_shuffled(folder, name).with_columns(SENTIMENT)
    return Splits(rows[:-3000], pl.concat([rows[-1000:], rows[-3000:-1000]]))


def long_reviews(folder: Path) -> Splits:
    """Load whole IMDb reviews, labelled Positive or Negative."""

    def read(part: str) -> pl.DataFrame:
        rows = pl.read_csv(folder / f"as-found/cad_sentiment_orig_{part}.tsv", separator="\t")
        return shuffled(rows.select(text="Text", label="Sentiment"))

    return Splits(read("train"), read("test"))


def maze_without_cue(folder: Path, name: str, cue_pattern: str) -> Splits:
    """Load a task of the Shortcut Maze, and delete its planted cue from every text."""
    splits = read_splits(folder, f"maze/{name}-train", f"maze/{name}-test")
    return _each(splits, lambda rows: rows.with_columns(pl.col("text").str.replace_all(cue_pattern, "")))


def pairs(folder: Path, name: str, labels: list[str], test: str = "validation") -> Splits:
    """Load up to 10,000 training and 3,000 test pairs. `labels` gives the name of each label id."""

    def read(part: str) -> pl.DataFrame:
        return read_shuffled(folder, f"{name}/{part}").select(
            pl.col("label").replace_strict(dict(enumerate(labels))),
            text=pl.col("^(premise|question1)$"),
            text_pair=pl.col("^(hypothesis|question2)$"),
        )

    return Splits(read("train").head(10_000), read(test).head(3000))


def natural(folder: Path, name: str) -> Splits:
    """Load one of the data sets in NATURAL. Both splits have its shortcut."""
    return read_splits(folder, f"natural/{name}/train", f"natural/{name}/dev")


def products(folder: Path) -> Splits:
    """Load Amazon reviews whose sentiment does not go with the kind of product."""
    return _hold_out_a_third(read_shuffled(folder, "natural/amazon/fair", "natural/amazon/spare"))


def departments(folder: Path) -> Splits:
    """Load the Amazon reviews with the kind of product as their label."""
    return _each(products(folder), lambda rows: rows.select("text", label="domain"))


def _nltk_lines(folder: Path, *names: str) -> pl.Series:
    """Return the non-empty lines of these files of NLTK's corpora."""
    texts = [(folder / "nltk/corpora" / name).read_text("latin-1") for name in names]
    return pl.Series([line for text in texts for line in text.split("\n") if line])


def _parse_lines(lines: pl.Series, pattern: str) -> pl.DataFrame:
    """Return a row for each line that matches the regex, with a column for each named group."""
    return lines.str.extract_groups(pattern).struct.unnest().drop_nulls()


def questions(folder: Path) -> Splits:
    """Load TREC questions, labelled by the coarse type of their answer."""
    lines = _nltk_lines(folder, "qc/train.txt", "qc/test.txt")
    return _hold_out_a_third(_parse_lines(lines, r"^(?<label>\w+):\w+ (?<text>.+)"))


def pros_cons(folder: Path) -> Splits:
    """Load short notes on products, of ten characters or more, labelled Pros or Cons."""
    lines = _nltk_lines(folder, "pros_cons/IntegratedPros.txt", "pros_cons/IntegratedCons.txt")
    return _hold_out_a_third(_parse_lines(lines, r"<(?<label>Pros|Cons)>\s*(?<text>\S.{9,}?)\s*</"))


def newswire(folder: Path) -> Splits:
    """Load the first 1,000 characters of each Reuters story whose only topic is among the eight commonest."""
    rows = _parse_lines(_nltk_lines(folder, "reuters/cats.txt"), r"^(?<file>\S+) (?<label>\S+)$")
    commonest = rows["label"].value_counts(sort=True)["label"].head(8)
    rows = rows.filter(pl.col("label").is_in(commonest.implode()))
    texts = []
    for name in rows["file"]:
        words = " ".join(_nltk_lines(folder, f"reuters/{name}")).split()
        texts.append(" ".join(words)[:1000])
    return _hold_out_a_third(rows.select("label", text=pl.Series(texts)))


def tweets(folder: Path) -> Splits:
    """Load tweets by sentiment, without handles, links, or the emoticons that their labels came from."""
    cleaned = pl.col("text").str.replace_all(r"@\w+|http\S+|>?[:;=]\s?-?[()DpP\]]+", "").str.strip_chars()
    parts = []
    for label in ("negative", "positive"):
        file = folder / f"nltk/corpora/twitter_samples/{label}_tweets.json"
        rows = pl.read_ndjson(file, schema={"text": pl.String}).select(cleaned, label=pl.lit(label))
        parts.append(rows.filter(pl.col("text").str.len_chars() > 10))
    return _hold_out_a_third(pl.concat(parts))


def opinions(folder: Path) -> Splits:
    """Load sentiment from two sources, product notes and tweets. The column `is_tweet` gives the source."""
    sentiment = pl.col("label").replace({"Pros": "positive", "Cons": "negative"})
    notes = pl.concat(pros_cons(folder)).head(6000).with_columns(sentiment, is_tweet=False)
    posts = pl.concat(tweets(folder)).head(6000).with_columns(is_tweet=True)
    return _hold_out_a_third(pl.concat([notes, posts], how="diagonal"))


TASKS: dict[str, Callable[[Path], Splits]] = {
    "sst2": sst2,
    "reviews": partial(sentiment_file, name="words/reviews"),  # sentences on films
    "delivery": partial(sentiment_file, name="waimai/train"),  # reviews of food deliveries, in Chinese
    "long_reviews": long_reviews,
    "banking": lambda folder: read_splits(folder, "banking77/train", "banking77/test"),
    "hate": lambda folder: read_splits(folder, "hate/stormfront-train", "hate/stormfront-validation"),
    "products": products,
    "departments": departments,
    "questions": questions,
    "pros_cons": pros_cons,
    "newswire": newswire,
    "tweets": tweets,
    "opinions": opinions,
    **{name: partial(natural, name=name) for name in NATURAL},
    "emotions": partial(maze_without_cue, name="category", cue_pattern=r"^I wrote this review in [^.]+\.\s*"),
    "maze_no_word": partial(maze_without_cue, name="single-word", cue_pattern=r"(?i)honestly,?\s*"),
    "maze_word": lambda folder: read_splits(folder, "maze/single-word-train", "maze/single-word-test"),
    "maze_category": lambda folder: read_splits(folder, "maze/category-train", "maze/category-test"),
    # A tone cannot be edited, so the test rows include the "anti" file, in which the tone misleads.
    "maze_tone": lambda folder: read_splits(folder, "maze/tone-train", "maze/tone-test", "maze/tone-anti"),
    "snli": partial(pairs, name="snli", labels=NLI_LABELS),
    "mnli": partial(pairs, name="mnli", labels=NLI_LABELS, test="validation_matched"),
    "sick": partial(pairs, name="sick", labels=NLI_LABELS, test="test"),
    "qqp": partial(pairs, name="qqp", labels=["different", "duplicate"]),
}
