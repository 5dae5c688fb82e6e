"""Measure the repair on cues that cannot be edited out of a text: topics, sources and lengths.

Each case samples real rows so that a cue goes with a label. A *biased* model is trained on them, and a *twin*
on as many rows without the bias. Those two and the repaired model are scored on *fair* rows, where the cue
says nothing about the label, with none of the product's code. The word lists and groupings are model-written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.zoo.biases import NO_BIAS, is_long, matches, mentions, sample_with_agreement
from benchmarks.zoo.members import Member
from benchmarks.zoo.production import rounded_interval
from benchmarks.zoo.tasks import TASKS, shuffled
from benchmarks.zoo.training import CACHE, base_folder, is_correct, train_if_missing
from shortcut_probe import repair

Pool = Callable[[Path], pl.DataFrame]  # loads all rows that a case may draw, from the data folder

MIN_LOSS = 10  # a case is repaired only if the bias costs the worst group this many points
# For each table of a case: where its slice of the pool ends, as a share, and the most rows that it keeps.
SLICES = {"train": (0.45, 2000), "data": (0.68, 1000), "unlabelled": (0.82, 800), "fair": (1, 1200)}
LABEL = pl.col("label")
DOMAIN = pl.col("domain")
FROM_FIRST_SOURCE = pl.col("is_first")


@dataclass(frozen=True, eq=False)
class SampledCase:
    """A cue, the label that it is made to go with, and the pool of real rows to sample from."""

    name: str
    pool: Pool
    cue: pl.Expr
    label: str = "positive"
    agreement: float = 0.9  # the share of biased rows in which the cue and the label agree

    def tables(self, data_dir: Path) -> dict[str, pl.DataFrame]:
        """Return the tables of SLICES and `twin`, each with `text`, `label` and the true cue as `group`.

        Only `train` and `data` have the bias. `twin` is drawn from the same slice of the pool as `train`.
        """
        rows = self.pool(data_dir).unique("text", keep="first", maintain_order=True)
        rows = shuffled(rows.with_columns(cue=self.cue, has_label=LABEL.eq(self.label)))
        tables = {}
        start = 0
        for name, (end_share, max_rows) in SLICES.items():
            end = int(end_share * len(rows))
            agreement = self.agreement if name in ("train", "data") else NO_BIAS
            tables[name] = sample_with_agreement(rows[start:end], agreement).head(max_rows)
            if name == "train":
                tables["twin"] = sample_with_agreement(rows[start:end], NO_BIAS).head(len(tables[name]))
            start = end
        return {name: table.select("text", "label", group="cue") for name, table in tables.items()}


def task_pool(name: str) -> Pool:
    """Pool both splits of a task. Labels become lower case, and pros and cons become sentiments."""
    label = LABEL.cast(pl.String).str.to_lowercase().replace({"pros": "positive", "cons": "negative"})
    return lambda data_dir: pl.concat(TASKS[name](data_dir)).with_columns(label)


def natural_pool(name: str, where: pl.Expr | bool = True) -> Pool:
    """Pool the rows that meet `where` from all files of a data set under natural/, with lower-case labels."""

    def pool(data_dir: Path) -> pl.DataFrame:
        files = sorted((data_dir / "natural" / name).glob("*.parquet"))
        rows = pl.concat([pl.read_parquet(file) for file in files])
        return rows.with_columns(LABEL.str.to_lowercase()).filter(where)

    return pool


def two_sources(first: Pool, second: Pool) -> Pool:
    """Pool up to 6,000 rows of each source. FROM_FIRST_SOURCE tells them apart."""

    def draw(source: Pool, data_dir: Path, is_first: bool) -> pl.DataFrame:
        return shuffled(source(data_dir).select("text", "label", is_first=is_first)).head(6000)

    return lambda data_dir: pl.concat([draw(first, data_dir, True), draw(second, data_dir, False)])


def ticket_pool(intents: str) -> Pool:
    """Pool the Banking77 tickets whose intent matches the regex, labelled as a problem or a question."""
    is_problem = LABEL.str.contains("fail|revert|pending|declin|wrong|not_|charged|extra|lost|swallow")
    new_label = pl.when(is_problem).then(pl.lit("problem")).otherwise(pl.lit("question"))

    def pool(data_dir: Path) -> pl.DataFrame:
        rows = task_pool("banking")(data_dir).select("text", intent=LABEL, label=new_label)
        return rows.filter(has_intent(intents))

    return pool


def has_intent(intents: str) -> pl.Expr:
    """Mark the rows of a `ticket_pool` whose original intent matches the regex."""
    return pl.col("intent").str.contains(intents)


NOTES = task_pool("pros_cons")
POSTS = task_pool("tweets")
FILMS = task_pool("reviews")
PHRASES = task_pool("sst2")
ORDERS = task_pool("delivery")  # in Chinese
DINERS = natural_pool("cebab")
# These are held out for MiniLM only, because the audit was developed on their TF-IDF models.
MINILM_CASES = [
    SampledCase("cash", ticket_pool("cash|atm|payment|debit"), has_intent("cash|atm"), "problem"),
    SampledCase("phones", NOTES, mentions(r"phones?|reception|signal|ring\w*|calls?|keypad|antenna")),
    SampledCase("notes_or_films", two_sources(NOTES, PHRASES), FROM_FIRST_SOURCE),
    SampledCase("first_person", POSTS, mentions("i|my|me|im")),
    SampledCase("batteries", NOTES, mentions(r"batter\w*|charg\w*"), agreement=0.95),
    SampledCase("diners_or_posts", two_sources(DINERS, POSTS), FROM_FIRST_SOURCE, "negative"),
    SampledCase("screens", NOTES, mentions(r"screens?|displays?|lcd|menus?"), "negative"),
    SampledCase("long_notes", NOTES, is_long(), "negative"),
    SampledCase("pictures", NOTES, mentions(r"pictures?|photos?|images?|zoom|lens|flash"), "negative", 0.95),
    SampledCase("posts_or_films", two_sources(POSTS, PHRASES), FROM_FIRST_SOURCE, agreement=0.85),
    SampledCase("acting", FILMS, mentions(r"act(or|ress|ing)\w*|cast|performances?|characters?")),
    SampledCase("long_posts", POSTS, is_long()),
    SampledCase("notes_or_diners", two_sources(NOTES, DINERS), FROM_FIRST_SOURCE, "negative", 0.95),
]
# These played no part in choosing the methods, and are measured once.
FRESH_CASES = [
    SampledCase("second_person", POSTS, mentions("you|your|u|ur"), "negative"),
    SampledCase("sizes", NOTES, mentions(r"size|small|compact|light\w*|weight|heavy|bulky|big"), "negative"),
    SampledCase("diners_or_phrases", two_sources(DINERS, PHRASES), FROM_FIRST_SOURCE, "negative"),
    SampledCase("comedy", PHRASES, mentions(r"comed\w*|comic|funny|humor\w*|laugh\w*|jokes?"), "negative"),
    SampledCase(
        "currencies",
        ticket_pool("exchange|currenc|transfer"),
        has_intent("exchange|currenc"),
        "problem",
        0.85,
    ),
    SampledCase("short_diners", DINERS, ~is_long()),
    SampledCase("memory", NOTES, mentions(r"memory|cards?|usb|software|cables?|drivers?"), agreement=0.95),
    SampledCase("plots", PHRASES, mentions(r"stor(y|ies)|plots?|scripts?|screenplay|narrative|tale")),
    SampledCase("films_or_posts", two_sources(FILMS, POSTS), FROM_FIRST_SOURCE, agreement=0.95),
    SampledCase("colours", NOTES, mentions(r"colou?r\w*|black|white|resolution")),
    SampledCase("short_orders", ORDERS, ~is_long(), "negative"),
    SampledCase("films_or_notes", two_sources(FILMS, NOTES), FROM_FIRST_SOURCE, agreement=0.85),
    SampledCase("directors", FILMS, mentions(r"direct\w*|filmmak\w*|he|his|him"), "negative"),
    SampledCase("tastes", ORDERS, matches("[味吃喝]"), "negative", 0.95),
    SampledCase("electronics", natural_pool("amazon", DOMAIN != "kitchen"), DOMAIN == "electronics"),
    SampledCase("commas", PHRASES, matches(","), "negative"),
    SampledCase("speed", NOTES, mentions(r"speed\w*|fast\w*|slow\w*|quick\w*|time"), agreement=0.85),
    SampledCase("dvds", natural_pool("amazon", DOMAIN != "books"), DOMAIN == "dvd", "negative", 0.95),
    SampledCase("posts_or_diners", two_sources(POSTS, DINERS), FROM_FIRST_SOURCE, "negative", 0.85),
]
ENGLISH_CASES = [case for case in MINILM_CASES + FRESH_CASES if case.pool is not ORDERS]
# The cases for each kind of model and hint. The hint is what a repair gets beside the labelled texts: a
# column with the true group, or unlabelled text. MiniLM cannot read Chinese.
RUNS = {
    ("ngrams", "column"): FRESH_CASES,
    ("ngrams", "unlabelled"): FRESH_CASES,
    ("minilm", "column"): ENGLISH_CASES,
    ("minilm", "unlabelled"): ENGLISH_CASES,
}


def score_repairs(data_dir: Path, kind: str) -> list[dict[str, Any]]:
    """Return the figures of every case in RUNS for this kind of model."""
    hints = [hint for model, hint in RUNS if model == kind]
    return [score_case(case, kind, hint, data_dir) for hint in hints for case in RUNS[kind, hint]]


def score_case(case: SampledCase, kind: str, hint: str, data_dir: Path) -> dict[str, Any]:
    """Train a case's two models, repair the biased one if it lost enough, and return their scores.

    `won_back` is the percentage of the worst group's loss that the repair recovered. `reported` is the
    repair's own [value, low, high] for that group, or None if it offered no model.
    """
    tables = case.tables(data_dir)
    folder = CACHE / "confounded" / f"{case.name}_{kind}"
    recipe = Member(case.name, task="", model=kind)
    biased_model = train_if_missing(tables["train"], recipe, folder / "biased")
    twin_model = train_if_missing(tables["twin"], recipe, folder / "twin")
    biased = _fair_scores(biased_model, tables["fair"])
    twin = _fair_scores(twin_model, tables["fair"])
    record = {"biased": biased, "twin": twin, "name": case.name, "model": kind, "hint": hint}
    loss = twin["worst"] - biased["worst"]
    if loss < MIN_LOSS:
        return record

    inputs: dict[str, Any]
    if hint == "column":
        inputs = {"data": tables["data"], "train": tables["train"], "cues": "column:group=true"}
    else:
        inputs = {name: tables[name].drop("group") for name in ("data", "train")}
        inputs["unlabelled"] = tables["unlabelled"].select("text")
    base = base_folder() if kind == "minilm" else None
    result = repair(biased_model, **inputs, base=base, out=folder / hint, allow_pickle=True)
    print(f"{case.name}, {kind}, {hint}: {result!r}", flush=True)

    new_model = result.model_folder or result.model_file
    repaired = _fair_scores(str(new_model), tables["fair"]) if new_model else biased
    reported = None
    if new_model and result.after:
        reported = rounded_interval(result.after.worst_group)
    return record | {
        "repaired": repaired,
        "won_back": round(100 * (repaired["worst"] - biased["worst"]) / loss),
        "outcome": result.outcome,
        "step": result.step,
        "reported": reported,
    }


def _fair_scores(model: str, fair: pl.DataFrame) -> dict[str, float]:
    """Return the mean and the lowest accuracy, in percent, over each label with and without the cue."""
    scored = fair.with_columns(accuracy=100.0 * is_correct(model, fair))
    accuracies = scored.group_by("label", "group").agg(pl.mean("accuracy"))["accuracy"].to_numpy()
    return {"fair": round(float(accuracies.mean()), 1), "worst": round(float(accuracies.min()), 1)}
