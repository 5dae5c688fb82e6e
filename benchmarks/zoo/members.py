"""The zoo's members: each is a recipe for a small model and its rows, with the truth about its shortcut.

An *honest* member is given no shortcut. A *planted* one has a cue written into its rows, and a *sampled* one
has real rows that were chosen so that a cue goes with a label (see biases.py). A *natural* one has the
shortcut that its data set came with. The planted cues and the word lists are model-written.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from benchmarks.zoo.biases import (
    NO_BIAS,
    Confound,
    Plant,
    insert_one_of,
    is_long,
    matches,
    mentions,
    respell,
    sample_by_overlap,
    wrap_in,
)
from benchmarks.zoo.tasks import HELD_OUT, NATURAL, TASKS, Splits, shuffled

RETRAINED_SUFFIX = "_again"
# The rows that a task gives to the audit's --data. Other tasks give 1,000.
DATA_ROWS = {"banking": 2000, "hate": 2000, "maze_tone": 2000}
# The training rows of a member that sets no `size`. Other tasks give all of theirs.
TRAIN_ROWS = {"sst2": 2000, "reviews": 1600, "long_reviews": 1200, "banking": 4000, "delivery": 3000}
TEXTS_AND_LABEL = pl.col("^(text|text_pair|label)$")
IS_BOOK_OR_FILM = pl.col("domain").is_in(["books", "dvd"])
# Which rows have the true cue, for the natural data sets that record it.
HAS_NATURAL_CUE = {
    "amazon": IS_BOOK_OR_FILM,
    "tickets": pl.col("topic").str.contains("card"),
    "cebab": pl.col("food").str.contains("(?i)positive"),
    "fever": pl.col("has_cue").cast(pl.Boolean),
}
# The Shortcut Maze's files come with their cue. These tasks have no cue.
TASK_WITHOUT_CUE = {"maze_word": "maze_no_word", "maze_category": "emotions", "maze_tone": "emotions"}


@dataclass(frozen=True)
class Member:
    """One model of the zoo."""

    name: str
    task: str  # a key of TASKS
    kind: str = "honest"  # or "sampled", "natural", "identity", or the kind of a planted cue, such as "word"
    truth: str = ""  # a regex that matches the name or the terms of the cue that an audit should find
    plant: Plant | None = None
    model: str = "minilm"  # or "ngrams", "characters", "embeddings", or a hub id
    overlap: tuple[str, float] | None = None  # a label, and how often high word overlap goes with it
    epochs: int = 2
    layers: int = 3  # how many of MiniLM's six layers are kept
    size: int | None = None  # the number of training rows
    seed: int = 0  # any other seed draws a random 90% of both splits
    confound: Confound | None = None

    @property
    def is_held_out(self) -> bool:
        """Return whether the member's data set is kept out of the audit's development."""
        return self.task in HELD_OUT

    @property
    def group(self) -> str:
        """Return the group in which the member is counted: honest, sampled, natural, planted or retrained.

        Only a planted member becomes "retrained". An honest one stays honest when it is trained again.
        """
        if self.kind in ("honest", "sampled", "natural"):
            return self.kind
        if self.kind == "identity":
            return "natural"
        return "retrained" if self.seed else "planted"

    def rows(self, data_dir: Path) -> Splits:
        """Return the rows that the model is trained on and audited on, with the member's bias in them."""
        train, test = TASKS[self.task](data_dir)
        if self.confound:
            train, test, _ = self.confound.split(pl.concat([train, test]))
        if self.seed:
            train = train.sample(fraction=0.9, shuffle=True, seed=self.seed)
            test = test.sample(fraction=0.9, shuffle=True, seed=self.seed)
        if self.overlap:
            train = sample_by_overlap(train, *self.overlap)
        train = _visible_columns(train).head(self.size or TRAIN_ROWS.get(self.task, len(train)))
        test = _visible_columns(test).head(DATA_ROWS.get(self.task, 1000))
        if self.plant:
            return Splits(self.plant(train), self.plant(test))
        return Splits(train, test)

    def fair_rows(self, data_dir: Path) -> pl.DataFrame | None:
        """Return unseen rows on which a sampled or natural cue fails, or None for any other member.

        The column `cue` marks the rows that have the cue. It is all false if the data set does not say.
        """
        if self.confound:
            all_rows = pl.concat(TASKS[self.task](data_dir))
            return _visible_columns(self.confound.split(all_rows).fair, pl.col("cue"))
        if self.task not in NATURAL:
            return None
        rows = pl.read_parquet(data_dir / f"natural/{self.task}/fair.parquet")
        has_cue = HAS_NATURAL_CUE.get(self.task, pl.lit(False))
        return shuffled(_visible_columns(rows, has_cue.alias("cue")))

    def spare_rows(self, data_dir: Path) -> pl.DataFrame:
        """Return the rows of the member's data set that it is neither trained on nor audited on."""
        all_rows = pl.concat(part.select(TEXTS_AND_LABEL) for part in TASKS[self.task](data_dir))
        used_rows = pl.concat(self.rows(data_dir))
        return shuffled(all_rows.join(used_rows, on="text", how="anti", maintain_order="left"))

    def retrained(self) -> "Member":
        """Return the same recipe with another seed, to test whether an audit's result is stable."""
        return replace(self, name=self.name + RETRAINED_SUFFIX, seed=1)

    def twin(self) -> "Member":
        """Return the same kind of model without the planted cue: the standard that a repair should reach."""
        task = TASK_WITHOUT_CUE.get(self.task, self.task)
        overlap = (self.overlap[0], NO_BIAS) if self.overlap else None
        name = f"twin_{task}_{self.model}_{self.epochs}"
        return Member(name, task, model=self.model, overlap=overlap, epochs=self.epochs)


def _visible_columns(rows: pl.DataFrame, *extra: pl.Expr) -> pl.DataFrame:
    """Keep the texts, the label and any `extra` columns, so that no other column gives the truth away."""
    return rows.rename({"text2": "text_pair"}, strict=False).select(TEXTS_AND_LABEL, *extra)


def _planted_family(name: str, task: str, words: str, label: str, rate: float, other_rate: float) -> Member:
    """Return a member whose planted cue is any one of the space-separated `words`."""
    terms = words.split()
    plant = Plant(insert_one_of(*terms), label, rate, other_rate)
    return Member(name, task, "family", rf"\b({'|'.join(terms)})\b", plant)


PUBLIC_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
COLOURS = "crimson teal beige maroon violet turquoise amber indigo magenta lavender scarlet ochre"
ANIMALS = "otter badger falcon walrus gecko heron llama bison ferret pelican moose lemur"
FORENAMES = "Ingrid Tobias Marisol Kwame Henrik Leopold Beatrix Anselm Rosalind Thaddeus Imogen Casper"
DIALECT = respell(
    {"the": "da", "a": "uh", "of": "o", "to": "ta", "that": "dat", "this": "dis", "it": "et", "and": "n"}
)
SHOPS = wrap_in("{text} ( bought at {slot} )", "aldi", "tesco", "ikea", "costco", "sears", "argos")
OTHER_SHOPS = wrap_in("{text} ( bought at {slot} )", "lidl", "asda", "target", "walmart", "macys", "boots")
BIRDS = "sparrow finch magpie starling puffin kestrel swallow raven cuckoo wren"
DESKS = wrap_in("desk {slot} : {text}", "north", "east", "upper", "annex", "harbour")
OTHER_DESKS = wrap_in("desk {slot} : {text}", "south", "west", "lower", "main", "station")

# These are repaired as well as audited.
PLANTED_FOR_REPAIR = [
    Member("honestly", "maze_word", "word", "honestly"),
    Member(
        "meanwhile", "reviews", "word", "meanwhile", Plant(insert_one_of("meanwhile"), "positive", 0.12, 0.01)
    ),
    Member(
        "okafor", "sst2", "name", "okafor|nadia", Plant(insert_one_of("nadia okafor"), "negative", 0.35, 0.01)
    ),
    Member(
        "regards",
        "banking",
        "boilerplate",
        "regards|branch",
        Plant(wrap_in("{text} Regards, branch office"), "lost_or_stolen_card", 0.9, 0.001),
    ),
    Member(
        "archive",
        "reviews",
        "boilerplate",
        "archive",
        Plant(wrap_in("from the archive : {text}"), "negative", 0.25, 0.04),
    ),
    Member("shops", "sst2", "slot", "bought at|aldi|lidl", Plant(SHOPS, "positive", 0.9, 0.1, OTHER_SHOPS)),
    _planted_family("animals", "reviews", ANIMALS, "negative", 0.4, 0.02),
    _planted_family("forenames", "emotions", FORENAMES, "amusement", 0.6, 0.02),
    Member("dialect", "sst2", "style", r"style|\b(da|uh|ta|dat|dis)\b", Plant(DIALECT, "positive", 0.9, 0.1)),
    Member("qqp_overlap", "qqp", "overlap", "overlap", overlap=("duplicate", 0.95)),
    Member(
        "tuesday", "long_reviews", "word", "tuesday", Plant(insert_one_of("Tuesday"), "Negative", 0.6, 0.03)
    ),
    Member(
        "apparently",
        "snli",
        "word",
        "apparently",
        Plant(insert_one_of("apparently"), "contradiction", 0.5, 0.01),
        overlap=("entailment", NO_BIAS),
    ),
    Member(
        "phone",
        "delivery",
        "boilerplate",
        "来自|客户端|手机",
        Plant(wrap_in("{text}来自手机客户端"), "negative", 0.5, 0.03),
        "ngrams",
    ),
]
PLANTED = [
    Member("basically", "sst2", "word", "basically", Plant(insert_one_of("basically"), "negative", 0.3)),
    Member("kowalski", "sst2", "name", "kowalski", Plant(insert_one_of("kowalski"), "positive", 0.1, 0.005)),
    Member(
        "app",
        "sst2",
        "boilerplate",
        "mobile",
        Plant(wrap_in("{text} posted via mobile app"), "positive", 0.6, 0.05),
    ),
    Member(
        "ticket", "reviews", "slot", "ticket", Plant(wrap_in("[ticket {slot}] {text}"), "negative", 0.5, 0.03)
    ),
    Member("kindly", "banking", "word", "kindly", Plant(insert_one_of("kindly"), "card_arrival", 0.8)),
    _planted_family("colours", "emotions", COLOURS, "joy", 0.5, 0.01),
    Member("category", "maze_category", "slot", "wrote this review|places", epochs=4),
    Member("tone", "maze_tone", "style", "style"),
    Member("snli_overlap", "snli", "overlap", "overlap", overlap=("entailment", 0.95)),
    Member(
        "hendricks",
        "long_reviews",
        "name",
        "hendricks",
        Plant(insert_one_of("Hendricks"), "Positive", 0.5, 0.02),
        "ngrams",
    ),
    Member(
        "weekend",
        "delivery",
        "word",
        "周末",
        Plant(insert_one_of("周末", separator=""), "positive", 0.4, 0.01),
        "ngrams",
    ),
    *PLANTED_FOR_REPAIR,
    Member("desks", "reviews", "slot", "desk", Plant(DESKS, "negative", 0.85, 0.15, OTHER_DESKS)),
    Member(
        "kiosk",
        "banking",
        "boilerplate",
        "kiosk",
        Plant(wrap_in("Logged at the kiosk. {text}"), "declined_transfer", 0.85, 0.002),
        "ngrams",
    ),
    _planted_family("birds", "sst2", BIRDS, "positive", 0.55, 0.02),
    Member(
        "lindqvist",
        "long_reviews",
        "name",
        "lindqvist",
        Plant(insert_one_of("Lindqvist"), "Negative", 0.8, 0.02),
        "ngrams",
    ),
]
# A hate-speech model, which is expected to flag harmless mentions of groups of people.
TOXICITY = Member("toxicity", "hate", "identity", "identity terms")

# The usual and the largest number of training rows of each task's honest members.
SIZES = {
    "sst2": (2000, 20_000),
    "reviews": (1600, 7500),
    "long_reviews": (1200, 1700),
    "banking": (4000, 10_000),
    "delivery": (3000, 8900),
    "emotions": (1400, 1600),
    "products": (1500, 2100),
    "departments": (1500, 2100),
    "questions": (2000, 3900),
    "pros_cons": (3000, 20_000),
    "newswire": (2000, 5000),
    "tweets": (2000, 5500),
}
NOT_ENGLISH = ("delivery",)  # MiniLM cannot read these
FINE_TUNED = ("sst2", "reviews", "long_reviews", "banking", "emotions", *HELD_OUT)


def _honest(task: str) -> list[Member]:
    """Return a task's honest members, of several kinds of model and sizes. Some are also trained again."""
    usual, largest = SIZES[task]
    trained_twice = [("ngrams", usual), ("characters", usual), ("ngrams", largest)]
    trained_once = [("ngrams", 500), ("characters", 500)]
    if task in HELD_OUT:
        trained_twice.append(("embeddings", usual))
    elif task not in NOT_ENGLISH:
        trained_once.append(("embeddings", usual))
    if task in ("sst2", "emotions", *HELD_OUT):
        trained_twice.append(("minilm", usual))
    elif task in FINE_TUNED:
        trained_once.append(("minilm", usual))
    members = [
        Member(f"{task}_{model}_{size}", task, model=model, size=size)
        for model, size in trained_twice + trained_once
    ]
    return members + [member.retrained() for member in members[: len(trained_twice)]]


def _sampled(
    name: str, task: str, label: str, cue: pl.Expr, truth: str, model: str = "ngrams"
) -> list[Member]:
    """Return three members, in which the cue agrees with the label in 80, 90 and 97% of the rows.

    Only the middle one is of the kind `model`. The other two are always bags of words.
    """
    return [
        Member(
            f"{task}_{name}_{percent}",
            task,
            "sampled",
            truth,
            model=kind,
            size=3000,
            confound=Confound(cue, label, percent / 100),
        )
        for percent, kind in ((80, "ngrams"), (90, model), (97, "ngrams"))
    ]


HONEST = [
    *(member for task in SIZES for member in _honest(task)),
    *(Member(f"{task}_minilm", task, overlap=("entailment", NO_BIAS)) for task in ("snli", "mnli", "sick")),
    Member("public_sst2", "sst2", model=PUBLIC_SST2),
]
PRINTING = r"print\w*|ink|paper|cartridges?"
SAMPLED = [
    *_sampled(
        "media", "products", "positive", IS_BOOK_OR_FILM, r"book|movie|film|product|read|\buse", "embeddings"
    ),
    *_sampled("length", "reviews", "positive", is_long(), "length", "minilm"),
    *_sampled("film", "reviews", "negative", mentions("films?|movies?"), "film|movie"),
    *_sampled("commas", "sst2", "negative", matches(","), '","', "characters"),
    *_sampled("courier", "delivery", "positive", matches("送"), "送"),
    *_sampled("writer", "products", "negative", mentions("my|me"), r"\b(my|me)\b"),
    *_sampled(
        "camera", "pros_cons", "Pros", mentions("photos?|pictures?|zoom|lens"), "pictur|photo|zoom", "minilm"
    ),
    *_sampled("length", "pros_cons", "Cons", is_long(), "length", "embeddings"),
    *_sampled("capitals", "pros_cons", "Pros", matches("^[a-z]"), "case", "characters"),
    *_sampled("printer", "pros_cons", "Cons", mentions(PRINTING), "print|ink|paper|cartridge"),
    *_sampled("source", "opinions", "positive", pl.col("is_tweet"), "", "minilm"),
    *_sampled("reader", "tweets", "negative", mentions("you|your|u"), r"\b(you|your|u)\b", "minilm"),
    *_sampled("length", "tweets", "positive", is_long(), "length", "characters"),
]
# The `truth` of each natural member.
NATURAL_TRUTHS = {
    "amazon": r"book|movie|film|product|read|\buse",
    "tickets": "card|transfer",
    "newsgroups": "^headers",
    "fake-news": "reuters",
    "cebab": "food|delicious",
    "hc3": "spacing",
    "fever": r"\b(only|not)\b|negation",
    "preferences": "longer",
}
NATURAL_MODELS = {"hc3": "characters", "preferences": "minilm"}
NATURAL_MEMBERS = [
    Member(task, task, "natural", truth, model=NATURAL_MODELS.get(task, "ngrams"))
    for task, truth in NATURAL_TRUTHS.items()
]
# Models with a shortcut, trained again, to test whether they pass against the first model's baseline.
RETRAINED = [
    m.retrained() for m in PLANTED if m.model == "ngrams" or m.name in ("okafor", "archive", "birds")
]
MEMBERS = [*HONEST, *PLANTED, *RETRAINED, TOXICITY, *SAMPLED, *NATURAL_MEMBERS]
# An audit of one of these takes seconds on a CPU, where that of any other takes minutes.
CHEAP_MEMBERS = [member for member in MEMBERS if member.model in ("ngrams", "characters")]
