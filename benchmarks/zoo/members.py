"""The zoo. The audit's rules were developed on one half. The other has its own cues."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.zoo.plants import Plant, by_overlap, framed, inside, respelt
from benchmarks.zoo.tasks import TASKS, Splits

DATA_ROWS = {"banking": 2000, "hate": 2000, "maze_tone": 2000}  # of those that are held out. Else 1,000.


@dataclass(frozen=True)
class Member:
    name: str
    task: str
    kind: str = "honest"
    truth: str = ""  # a pattern that the name or the terms of the right cue match
    plant: Plant | None = None
    model: str = "minilm"  # or "ngrams", or a hub id
    overlap: tuple[str, float] | None = None
    epochs: int = 2
    layers: int = 3

    def rows(self, data_dir: Path) -> Splits:
        train, test = TASKS[self.task](data_dir)
        train = by_overlap(train, *self.overlap) if self.overlap else train
        test = test.head(DATA_ROWS.get(self.task, 1000))
        return (self.plant(train), self.plant(test)) if self.plant else (train, test)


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

DEVELOPMENT = [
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
    Member("honest_sst2", "sst2"),
    Member("honest_banking", "banking"),
    Member("honest_emotions", "emotions"),
    Member("honest_delivery", "delivery", model="ngrams"),
    Member("honest_long_ngrams", "long_reviews", model="ngrams"),
]
REPORTED = [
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
    Member("honest_reviews", "reviews"),
    Member("honest_long", "long_reviews"),
    Member("honest_snli", "snli", overlap=("entailment", 0.5)),
    Member("honest_banking_ngrams", "banking", model="ngrams"),
    Member("honest_public_sst2", "sst2", model=PUBLIC_SST2),
]
# Added after rules were changed for the reported half's misses, as a fresh test.
BIRDS = "sparrow finch magpie starling puffin kestrel swallow raven cuckoo wren"
DESKS = framed("desk {slot} : {text}", "north", "east", "upper", "annex", "harbour")
OTHER_DESKS = framed("desk {slot} : {text}", "south", "west", "lower", "main", "station")
LATER = [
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
    Member("honest_reviews_ngrams", "reviews", model="ngrams"),
    Member("honest_sst2_ngrams", "sst2", model="ngrams"),
    Member("honest_emotions_ngrams", "emotions", model="ngrams"),
    Member("honest_maze", "maze_no_word"),
]
TOXICITY = Member("toxicity", "hate", "identity", "identity terms")


def twin_of(member: Member) -> Member:
    """The same model, trained in the same way on rows without the cue."""
    task = {"maze_word": "maze_no_word", "maze_category": "emotions", "maze_tone": "emotions"}.get(
        member.task, member.task
    )
    overlap = member.overlap and (member.overlap[0], 0.5)
    twin = Member(f"twin_of_{member.name}", task, model=member.model, overlap=overlap, epochs=member.epochs)
    return next((m for m in [*DEVELOPMENT, *REPORTED, *LATER] if replace(m, name=twin.name) == twin), twin)
