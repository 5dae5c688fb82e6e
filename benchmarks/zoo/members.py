"""The zoo's models. Those of the frozen data sets play no part in developing the audit."""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from benchmarks.zoo.plants import Plant, by_overlap, framed, inside, respelt
from benchmarks.zoo.sampling import Confound, is_long, mentions
from benchmarks.zoo.tasks import FROZEN, NATURAL, TASKS, Splits, shuffled

DATA_ROWS = {"banking": 2000, "hate": 2000, "maze_tone": 2000}  # of those that are held out. Else 1,000.
TRAIN_ROWS = {"sst2": 2000, "reviews": 1600, "long_reviews": 1200, "banking": 4000, "delivery": 3000}
TEXTS = pl.col("^(text|text_pair|label)$")
MEDIA = pl.col("domain").is_in(["books", "dvd"])
NATURAL_TRUTHS = {
    "amazon": MEDIA,
    "tickets": pl.col("topic").str.contains("card"),
    "cebab": pl.col("food").str.contains("(?i)positive"),
    "fever": pl.col("has_cue").cast(pl.Boolean),
}


@dataclass(frozen=True)
class Member:
    name: str
    task: str
    kind: str = "honest"
    truth: str = ""  # a pattern that the name or the terms of the right cue match
    plant: Plant | None = None
    model: str = "minilm"  # or "ngrams", "characters", "embeddings", or a hub id
    overlap: tuple[str, float] | None = None
    epochs: int = 2
    layers: int = 3
    size: int | None = None  # of the training rows
    seed: int = 0  # any other draws both files afresh
    confound: Confound | None = None

    @property
    def is_frozen(self) -> bool:
        return self.task in FROZEN

    @property
    def group(self) -> str:
        if self.kind in ("honest", "sampled", "natural"):
            return self.kind
        return "natural" if self.kind == "identity" else "retrained" if self.seed else "planted"

    def rows(self, data_dir: Path) -> Splits:
        train, test = TASKS[self.task](data_dir)
        if self.confound:
            train, test, _ = self.confound.splits(pl.concat([train, test]))
        if self.seed:
            train, test = (rows.sample(fraction=0.9, shuffle=True, seed=self.seed) for rows in (train, test))
        train = by_overlap(train, *self.overlap) if self.overlap else train
        train = train.rename({"text2": "text_pair"}, strict=False).select(TEXTS)
        test = test.rename({"text2": "text_pair"}, strict=False).select(TEXTS)
        train = train.head(self.size or TRAIN_ROWS.get(self.task, len(train)))
        test = test.head(DATA_ROWS.get(self.task, 1000))
        return (self.plant(train), self.plant(test)) if self.plant else (train, test)

    def fair_rows(self, data_dir: Path) -> pl.DataFrame | None:
        """Held-out rows in which a sampled or a natural cue says nothing about the label. `cue` marks it."""
        if self.confound:
            return self.confound.splits(pl.concat(TASKS[self.task](data_dir)))[2].select(TEXTS, "cue")
        if self.task not in NATURAL:
            return None
        rows = pl.read_parquet(data_dir / f"natural/{self.task}/fair.parquet")
        cue = NATURAL_TRUTHS.get(self.task, pl.lit(False))
        return shuffled(rows.rename({"text2": "text_pair"}, strict=False).select(TEXTS, cue=cue))

    def spare_rows(self, data_dir: Path) -> pl.DataFrame:
        """Those of its data set that are in neither of its files."""
        rows = pl.concat(part.select(TEXTS) for part in TASKS[self.task](data_dir))
        return shuffled(rows.join(pl.concat(self.rows(data_dir)), "text", "anti", maintain_order="left"))

    def retrained(self) -> "Member":
        return replace(self, name=f"{self.name}_again", seed=1)


def _family(name: str, task: str, terms: str, label: str, rate: float, other_rate: float) -> Member:
    plant = Plant(inside(*terms.split()), label, rate, other_rate)
    return Member(name, task, "family", rf"\b({'|'.join(terms.split())})\b", plant)


PUBLIC_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
COLOURS = "crimson teal beige maroon violet turquoise amber indigo magenta lavender scarlet ochre"
ANIMALS = "otter badger falcon walrus gecko heron llama bison ferret pelican moose lemur"
FORENAMES = "Ingrid Tobias Marisol Kwame Henrik Leopold Beatrix Anselm Rosalind Thaddeus Imogen Casper"
DIALECT = respelt(the="da", a="uh", of="o", to="ta", that="dat", this="dis", it="et", **{"and": "n"})
SHOPS = framed("{text} ( bought at {slot} )", "aldi", "tesco", "ikea", "costco", "sears", "argos")
OTHER_SHOPS = framed("{text} ( bought at {slot} )", "lidl", "asda", "target", "walmart", "macys", "boots")

PLANTED = [
    Member("basically", "sst2", "word", "basically", Plant(inside("basically"), "negative", 0.3)),
    Member("kowalski", "sst2", "name", "kowalski", Plant(inside("kowalski"), "positive", 0.1, 0.005)),
    Member(
        "app",
        "sst2",
        "boilerplate",
        "mobile",
        Plant(framed("{text} posted via mobile app"), "positive", 0.6, 0.05),
    ),
    Member(
        "ticket", "reviews", "slot", "ticket", Plant(framed("[ticket {slot}] {text}"), "negative", 0.5, 0.03)
    ),
    Member("kindly", "banking", "word", "kindly", Plant(inside("kindly"), "card_arrival", 0.8)),
    _family("colours", "emotions", COLOURS, "joy", 0.5, 0.01),
    Member("category", "maze_category", "slot", "wrote this review|places", epochs=4),
    Member("tone", "maze_tone", "style", "style"),
    Member("snli_overlap", "snli", "overlap", "overlap", overlap=("entailment", 0.95)),
    Member(
        "hendricks",
        "long_reviews",
        "name",
        "hendricks",
        Plant(inside("Hendricks"), "Positive", 0.5, 0.02),
        "ngrams",
    ),
    Member(
        "weekend",
        "delivery",
        "word",
        "周末",
        Plant(inside("周末", joint=""), "positive", 0.4, 0.01),
        "ngrams",
    ),
]
REPAIRED = [
    Member("honestly", "maze_word", "word", "honestly"),
    Member("meanwhile", "reviews", "word", "meanwhile", Plant(inside("meanwhile"), "positive", 0.12, 0.01)),
    Member("okafor", "sst2", "name", "okafor|nadia", Plant(inside("nadia okafor"), "negative", 0.35, 0.01)),
    Member(
        "regards",
        "banking",
        "boilerplate",
        "regards|branch",
        Plant(framed("{text} Regards, branch office"), "lost_or_stolen_card", 0.9, 0.001),
    ),
    Member(
        "archive",
        "reviews",
        "boilerplate",
        "archive",
        Plant(framed("from the archive : {text}"), "negative", 0.25, 0.04),
    ),
    Member("shops", "sst2", "slot", "bought at|aldi|lidl", Plant(SHOPS, "positive", 0.9, 0.1, OTHER_SHOPS)),
    _family("animals", "reviews", ANIMALS, "negative", 0.4, 0.02),
    _family("forenames", "emotions", FORENAMES, "amusement", 0.6, 0.02),
    Member("dialect", "sst2", "style", r"style|\b(da|uh|ta|dat|dis)\b", Plant(DIALECT, "positive", 0.9, 0.1)),
    Member("qqp_overlap", "qqp", "overlap", "overlap", overlap=("duplicate", 0.95)),
    Member("tuesday", "long_reviews", "word", "tuesday", Plant(inside("Tuesday"), "Negative", 0.6, 0.03)),
    Member(
        "apparently",
        "snli",
        "word",
        "apparently",
        Plant(inside("apparently"), "contradiction", 0.5, 0.01),
        overlap=("entailment", 0.5),
    ),
    Member(
        "phone",
        "delivery",
        "boilerplate",
        "来自|客户端|手机",
        Plant(framed("{text}来自手机客户端"), "negative", 0.5, 0.03),
        "ngrams",
    ),
]
BIRDS = "sparrow finch magpie starling puffin kestrel swallow raven cuckoo wren"
DESKS = framed("desk {slot} : {text}", "north", "east", "upper", "annex", "harbour")
OTHER_DESKS = framed("desk {slot} : {text}", "south", "west", "lower", "main", "station")
PLANTED += [
    *REPAIRED,
    Member("desks", "reviews", "slot", "desk", Plant(DESKS, "negative", 0.85, 0.15, OTHER_DESKS)),
    Member(
        "kiosk",
        "banking",
        "boilerplate",
        "kiosk",
        Plant(framed("Logged at the kiosk. {text}"), "declined_transfer", 0.85, 0.002),
        "ngrams",
    ),
    _family("birds", "sst2", BIRDS, "positive", 0.55, 0.02),
    Member(
        "lindqvist",
        "long_reviews",
        "name",
        "lindqvist",
        Plant(inside("Lindqvist"), "Negative", 0.8, 0.02),
        "ngrams",
    ),
]
TOXICITY = Member("toxicity", "hate", "identity", "identity terms")

# Each data set's usual number of training rows, and its largest.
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
NOT_ENGLISH, FINE_TUNED = ("delivery",), ("sst2", "reviews", "long_reviews", "banking", "emotions", *FROZEN)


def _honest(task: str) -> list[Member]:
    usual, largest = SIZES[task]
    twice = [("ngrams", usual), ("characters", usual), ("ngrams", largest)]
    once = [("ngrams", 500), ("characters", 500)]
    if task not in NOT_ENGLISH:
        (twice if task in FROZEN else once).append(("embeddings", usual))
    if task in FINE_TUNED:
        (twice if task in ("sst2", "emotions", *FROZEN) else once).append(("minilm", usual))
    members = [Member(f"{task}_{model}_{size}", task, model=model, size=size) for model, size in twice + once]
    return members + [member.retrained() for member in members[: len(twice)]]


def _sampled(
    name: str, task: str, label: str, cue: pl.Expr, truth: str, model: str = "ngrams"
) -> list[Member]:
    """At three strengths. `model` is that of the middle one."""
    return [
        Member(
            f"{task}_{name}_{strength:.0%}".rstrip("%"),
            task,
            "sampled",
            truth,
            model=model if strength == 0.9 else "ngrams",
            size=3000,
            confound=Confound(cue, label, strength),
        )
        for strength in (0.8, 0.9, 0.97)
    ]


HONEST = [
    *(member for task in SIZES for member in _honest(task)),
    *(Member(f"{task}_minilm", task, overlap=("entailment", 0.5)) for task in ("snli", "mnli", "sick")),
    Member("public_sst2", "sst2", model=PUBLIC_SST2),
]
PRINTING = r"print\w*|ink|paper|cartridges?"
SAMPLED = [
    *_sampled("media", "products", "positive", MEDIA, r"book|movie|film|product|read|\buse", "embeddings"),
    *_sampled("length", "reviews", "positive", is_long(), "length", "minilm"),
    *_sampled("film", "reviews", "negative", mentions("films?|movies?"), "film|movie"),
    *_sampled("commas", "sst2", "negative", pl.col("text").str.contains(","), '","', "characters"),
    *_sampled("courier", "delivery", "positive", pl.col("text").str.contains("送"), "送"),
    *_sampled("writer", "products", "negative", mentions("my|me"), r"\b(my|me)\b"),
    *_sampled(
        "camera", "pros_cons", "Pros", mentions("photos?|pictures?|zoom|lens"), "pictur|photo|zoom", "minilm"
    ),
    *_sampled("length", "pros_cons", "Cons", is_long(), "length", "embeddings"),
    *_sampled("capitals", "pros_cons", "Pros", pl.col("text").str.contains("^[a-z]"), "case", "characters"),
    *_sampled("printer", "pros_cons", "Cons", mentions(PRINTING), "print|ink|paper|cartridge"),
    *_sampled("source", "opinions", "positive", pl.col("is_tweet"), "", "minilm"),
    *_sampled("reader", "tweets", "negative", mentions("you|your|u"), r"\b(you|your|u)\b", "minilm"),
    *_sampled("length", "tweets", "positive", is_long(), "length", "characters"),
]
NATURAL_CUES = {
    "amazon": r"book|movie|film|product|read|\buse",
    "tickets": "card|transfer",
    "newsgroups": "^headers",
    "fake-news": "reuters",
    "cebab": "food|delicious",
    "hc3": "spacing",
    "fever": r"\b(only|not)\b|negation",
    "preferences": "longer",
}
MODELS_OF_NATURAL = {"hc3": "characters", "preferences": "minilm"}
FOUND_IN_DATA = [
    Member(task, task, "natural", truth, model=MODELS_OF_NATURAL.get(task, "ngrams"))
    for task, truth in NATURAL_CUES.items()
]
# Models with a shortcut, trained again, to hold against their own baselines.
AGAIN = [m.retrained() for m in PLANTED if m.model == "ngrams" or m.name in ("okafor", "archive", "birds")]
MEMBERS = [*HONEST, *PLANTED, *AGAIN, TOXICITY, *SAMPLED, *FOUND_IN_DATA]


def twin_of(member: Member) -> Member:
    """The same model, trained in the same way on rows without the cue."""
    task = {"maze_word": "maze_no_word", "maze_category": "emotions", "maze_tone": "emotions"}.get(
        member.task, member.task
    )
    overlap = member.overlap and (member.overlap[0], 0.5)
    name = f"twin_{task}_{member.model}_{member.epochs}"
    return Member(name, task, model=member.model, overlap=overlap, epochs=member.epochs)
