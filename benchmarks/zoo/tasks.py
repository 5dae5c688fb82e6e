"""The zoo's data sets, as training and held-out rows with the columns text, label and perhaps text_pair.

A further column is a truth to score against, and no audit sees it.
"""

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
    return train, test


def reviews(folder: Path) -> Splits:
    rows = _parquet(folder, "words/reviews").with_columns(SENTIMENT)
    return rows[:-3000], _last(rows)


def long_reviews(folder: Path) -> Splits:
    train, test = (
        pl.read_csv(folder / f"as-found/cad_sentiment_orig_{name}.tsv", separator="\t").select(
            text="Text", label="Sentiment"
        )
        for name in ("train", "test")
    )
    return shuffled(train), shuffled(test)


def banking(folder: Path) -> Splits:
    return _parquet(folder, "banking77/train"), _parquet(folder, "banking77/test")


def delivery(folder: Path) -> Splits:
    rows = _parquet(folder, "waimai/train").with_columns(SENTIMENT)
    return rows[:-3000], _last(rows)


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


def pairs(name: str, labels: list[str], held_out: str = "validation") -> Callable[[Path], Splits]:
    def splits(folder: Path) -> Splits:
        train, test = (
            _parquet(folder, f"{name}/{part}").select(
                pl.col("label").replace_strict(dict(enumerate(labels))),
                text=pl.col("^(premise|question1)$"),
                text_pair=pl.col("^(hypothesis|question2)$"),
            )
            for part in ("train", held_out)
        )
        return train.head(10_000), test.head(3000)

    return splits


def _split(rows: pl.DataFrame) -> Splits:
    rows = shuffled(rows.unique("text", keep="first", maintain_order=True))
    held_out = min(len(rows) // 3, 5000)
    return rows[held_out:], rows[:held_out]


def products(folder: Path) -> Splits:
    """Sentiment that does not go with the kind of product."""
    return _split(_parquet(folder, "natural/amazon/fair", "natural/amazon/spare"))


def departments(folder: Path) -> Splits:
    train, test = (rows.select("text", label="domain") for rows in products(folder))
    return train, test


def natural(name: str) -> Callable[[Path], Splits]:
    return lambda folder: (_parquet(folder, f"natural/{name}/train"), _parquet(folder, f"natural/{name}/dev"))


def _lines(folder: Path, *names: str) -> pl.Series:
    texts = ((folder / "nltk/corpora" / name).read_text("latin-1") for name in names)
    return pl.Series([line for text in texts for line in text.split("\n") if line])


def _matched(lines: pl.Series, pattern: str) -> pl.DataFrame:
    return lines.str.extract_groups(pattern).struct.unnest().drop_nulls()


def questions(folder: Path) -> Splits:
    return _split(_matched(_lines(folder, "qc/train.txt", "qc/test.txt"), r"^(?<label>\w+):\w+ (?<text>.+)"))


def pros_cons(folder: Path) -> Splits:
    lines = _lines(folder, "pros_cons/IntegratedPros.txt", "pros_cons/IntegratedCons.txt")
    return _split(_matched(lines, r"<(?<label>Pros|Cons)>\s*(?<text>\S.{9,}?)\s*</"))


def newswire(folder: Path) -> Splits:
    """The stories that have one topic, if it is among the eight commonest."""
    rows = _matched(_lines(folder, "reuters/cats.txt"), r"^(?<file>\S+) (?<label>\S+)$")
    common = rows["label"].value_counts(sort=True)["label"].head(8)
    rows = rows.filter(pl.col("label").is_in(common.implode()))
    texts = [" ".join(" ".join(_lines(folder, f"reuters/{name}")).split())[:1000] for name in rows["file"]]
    return _split(rows.select("label", text=pl.Series(texts)))


def tweets(folder: Path) -> Splits:
    """Without handles, links, or the emoticons that the labels were taken from."""
    text = pl.col("text").str.replace_all(r"@\w+|http\S+|>?[:;=]\s?-?[()DpP\]]+", "").str.strip_chars()
    parts = (
        pl.read_ndjson(
            folder / f"nltk/corpora/twitter_samples/{name}_tweets.json", schema={"text": pl.String}
        )
        .select(text, label=pl.lit(name))
        .filter(pl.col("text").str.len_chars() > 10)
        for name in ("negative", "positive")
    )
    return _split(pl.concat(parts))


def opinions(folder: Path) -> Splits:
    """Sentiment from two sources."""
    notes, posts = (pl.concat(task(folder)).head(6000) for task in (pros_cons, tweets))
    notes = notes.with_columns(pl.col("label").replace({"Pros": "positive", "Cons": "negative"}))
    parts = [notes.with_columns(is_tweet=False), posts.with_columns(is_tweet=True)]
    return _split(pl.concat(parts, how="diagonal"))


NLI = ["entailment", "neutral", "contradiction"]
NATURAL = ("amazon", "tickets", "newsgroups", "fake-news", "cebab", "hc3", "fever", "preferences")
FROZEN = ("questions", "pros_cons", "newswire", "tweets", "opinions", "mnli", "sick")
MAZES = {"maze_word": "single-word", "maze_category": "category", "maze_tone": "tone"}
TASKS: dict[str, Callable[[Path], Splits]] = {
    **{task.__name__: task for task in (sst2, reviews, long_reviews, banking, delivery, hate)},
    **{
        task.__name__: task
        for task in (products, departments, questions, pros_cons, newswire, tweets, opinions)
    },
    **{name: natural(name) for name in NATURAL},
    "emotions": plain_maze("category", r"^I wrote this review in [^.]+\.\s*"),
    "maze_no_word": plain_maze("single-word", r"(?i)honestly,?\s*"),
    "maze_word": maze("single-word", "test"),
    "maze_category": maze("category", "test"),
    "maze_tone": maze("tone", "test", "anti"),  # a style cannot be edited, so some rows must conflict
    "snli": pairs("snli", NLI),
    "mnli": pairs("mnli", NLI, "validation_matched"),
    "sick": pairs("sick", NLI, "test"),
    "qqp": pairs("qqp", ["different", "duplicate"]),
}
