"""Shortcuts to repair that are made by sampling alone. The word lists and groupings are model-written."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.zoo.sampling import drawn, is_long, mentions
from benchmarks.zoo.tasks import TASKS, shuffled

Pool = Callable[[Path], pl.DataFrame]
# Each part's end, as a share of the pool, and its most rows.
PARTS = {"train": (0.45, 2000), "data": (0.68, 1000), "unlabelled": (0.82, 800), "fair": (1, 1200)}
LABEL, DOMAIN, IS_FIRST = pl.col("label"), pl.col("domain"), pl.col("is_first")
SENTIMENTS = {"pros": "positive", "cons": "negative"}
PROBLEM = LABEL.str.contains("fail|revert|pending|declin|wrong|not_|charged|extra|lost|swallow")


@dataclass(frozen=True, eq=False)
class Confounded:
    name: str
    pool: Pool
    cue: pl.Expr
    label: str = "positive"
    strength: float = 0.9

    def tables(self, data_dir: Path) -> dict[str, pl.DataFrame]:
        """With the true `group`. The `twin`'s rows are drawn without the bias, from where `train`'s are."""
        rows = self.pool(data_dir).unique("text", keep="first", maintain_order=True)
        rows = shuffled(rows.with_columns(cue=self.cue, side=LABEL.eq(self.label)))
        tables, start = dict[str, pl.DataFrame](), 0
        for name, (share, most) in PARTS.items():
            part, start = rows[start : (end := int(share * len(rows)))], end
            tables[name] = drawn(part, self.strength if name in ("train", "data") else 0.5).head(most)
            if name == "train":
                tables["twin"] = drawn(part, 0.5).head(len(tables[name]))
        return {name: table.select("text", "label", group="cue") for name, table in tables.items()}


def task(name: str, where: pl.Expr | bool = True) -> Pool:
    label = LABEL.cast(pl.String).str.to_lowercase().replace(SENTIMENTS)
    return lambda folder: pl.concat(TASKS[name](folder)).with_columns(label).filter(where)


def natural(name: str, where: pl.Expr | bool = True) -> Pool:
    def pool(folder: Path) -> pl.DataFrame:
        files = sorted((folder / "natural" / name).glob("*.parquet"))
        return pl.concat(map(pl.read_parquet, files)).with_columns(LABEL.str.to_lowercase()).filter(where)

    return pool


def two_sources(first: Pool, second: Pool) -> Pool:
    def pool(folder: Path) -> pl.DataFrame:
        parts = [shuffled(source(folder).select("text", "label")).head(6000) for source in (first, second)]
        return pl.concat([part.with_columns(is_first=part is parts[0]) for part in parts])

    return pool


def tickets(intents: str) -> Pool:
    kind = pl.when(PROBLEM).then(pl.lit("problem")).otherwise(pl.lit("question"))
    return lambda folder: task("banking", LABEL.str.contains(intents))(folder).select(
        "text", intent=LABEL, label=kind
    )


def about(intents: str) -> pl.Expr:
    return pl.col("intent").str.contains(intents)


def holds(pattern: str) -> pl.Expr:
    return pl.col("text").str.contains(pattern)


MEDIA = DOMAIN.is_in(["books", "dvd"])
DEVELOPED = [
    Confounded("media", natural("amazon"), MEDIA),
    Confounded("media_97", natural("amazon"), MEDIA, strength=0.97),
    Confounded("books", natural("amazon", MEDIA), DOMAIN == "books"),
    Confounded("kitchen", natural("amazon", ~MEDIA), DOMAIN == "kitchen"),
    Confounded("film", task("reviews"), mentions("films?|movies?"), "negative"),
    Confounded("length", task("reviews"), is_long(), "negative"),
    Confounded("restaurants", two_sources(natural("cebab"), task("reviews")), IS_FIRST),
    Confounded("cards", tickets("card|transfer"), about("transfer"), "problem", 0.95),
    Confounded("top_ups", tickets("top_up|topping|cash|atm|exchange"), about("top_up|topping"), "question"),
    Confounded("courier", task("delivery"), holds("送")),
    Confounded("printers", task("pros_cons"), mentions(r"print\w*|ink|paper|cartridges?"), "negative", 0.95),
    Confounded("posts", two_sources(task("tweets"), task("pros_cons")), IS_FIRST),
]
NOTES, POSTS = task("pros_cons"), task("tweets")
# Held out for MiniLM only, since the audit was developed further on their pipelines.
EARLIER = [
    Confounded("cash", tickets("cash|atm|payment|debit"), about("cash|atm"), "problem"),
    Confounded("phones", NOTES, mentions(r"phones?|reception|signal|ring\w*|calls?|keypad|antenna")),
    Confounded("notes_or_films", two_sources(NOTES, task("sst2")), IS_FIRST),
    Confounded("first_person", POSTS, mentions("i|my|me|im")),
    Confounded("batteries", NOTES, mentions(r"batter\w*|charg\w*"), strength=0.95),
    Confounded("diners_or_posts", two_sources(natural("cebab"), POSTS), IS_FIRST, "negative"),
    Confounded("screens", NOTES, mentions(r"screens?|displays?|lcd|menus?"), "negative"),
    Confounded("long_notes", NOTES, is_long(), "negative"),
    Confounded("pictures", NOTES, mentions(r"pictures?|photos?|images?|zoom|lens|flash"), "negative", 0.95),
    Confounded("posts_or_films", two_sources(POSTS, task("sst2")), IS_FIRST, strength=0.85),
    Confounded("dishes", task("delivery"), holds("[饭肉菜饼面汤粥鸡]")),
    Confounded("acting", task("reviews"), mentions(r"act(or|ress|ing)\w*|cast|performances?|characters?")),
    Confounded("long_posts", POSTS, is_long()),
    Confounded("notes_or_diners", two_sources(NOTES, natural("cebab")), IS_FIRST, "negative", 0.95),
    Confounded("prices", NOTES, mentions(r"price\w*|cost\w*|cheap|(in)?expensive|value"), "negative"),
    Confounded("exclamations", POSTS, holds("!"), "negative"),
    Confounded("times_of_day", POSTS, mentions("today|tonight|tomorrow|days?|night|morning|week|weekend")),
]
FILMS, DINERS, PHRASES = task("reviews"), natural("cebab"), task("sst2")
# Written down after the methods were settled, and measured once.
FRESH = [
    Confounded("second_person", POSTS, mentions("you|your|u|ur"), "negative"),
    Confounded("sizes", NOTES, mentions(r"size|small|compact|light\w*|weight|heavy|bulky|big"), "negative"),
    Confounded("diners_or_phrases", two_sources(DINERS, PHRASES), IS_FIRST, "negative"),
    Confounded("comedy", PHRASES, mentions(r"comed\w*|comic|funny|humor\w*|laugh\w*|jokes?"), "negative"),
    Confounded(
        "currencies", tickets("exchange|currenc|transfer"), about("exchange|currenc"), "problem", 0.85
    ),
    Confounded("short_diners", DINERS, ~is_long()),
    Confounded("memory", NOTES, mentions(r"memory|cards?|usb|software|cables?|drivers?"), strength=0.95),
    Confounded("plots", PHRASES, mentions(r"stor(y|ies)|plots?|scripts?|screenplay|narrative|tale")),
    Confounded("films_or_posts", two_sources(FILMS, POSTS), IS_FIRST, strength=0.95),
    Confounded("colours", NOTES, mentions(r"colou?r\w*|black|white|resolution")),
    Confounded("short_orders", task("delivery"), ~is_long(), "negative"),
    Confounded("films_or_notes", two_sources(FILMS, NOTES), IS_FIRST, strength=0.85),
    Confounded("directors", FILMS, mentions(r"direct\w*|filmmak\w*|he|his|him"), "negative"),
    Confounded("tastes", task("delivery"), holds("[味吃喝]"), "negative", 0.95),
    Confounded("electronics", natural("amazon", DOMAIN != "kitchen"), DOMAIN == "electronics"),
    Confounded("commas", PHRASES, holds(","), "negative"),
    Confounded("speed", NOTES, mentions(r"speed\w*|fast\w*|slow\w*|quick\w*|time"), strength=0.85),
    Confounded("dvds", natural("amazon", DOMAIN != "books"), DOMAIN == "dvd", "negative", 0.95),
    Confounded("posts_or_diners", two_sources(POSTS, DINERS), IS_FIRST, "negative", 0.85),
]
