"""A synthetic sentiment corpus, so that the default study needs no data download.

The sentences are filled-in frames, all model-written. Validation shares no frame and no opinion word with
training, so a model has to draw on what it knows of English. Like SST-2, the text is lower case.
"""

import random
from dataclasses import dataclass

import polars as pl

SUBJECTS = (
    "film plot cast script ending music story acting book album show meal service room sequel humor "
    "dialogue design menu concert play hotel game novel"
)
ADVERBS = "very really so quite truly rather simply"


@dataclass(frozen=True)
class Wording:
    """The opinion words and the sentence frames of one split.

    In a frame, {word} and {word2} have the sentence's polarity, and {opposite} has the other one.
    """

    negative: str  # words, separated by spaces
    positive: str
    plain: tuple[str, ...]
    negated: tuple[str, ...]
    contrasted: tuple[str, ...]


TRAIN = Wording(
    negative="bad awful boring dull weak poor ugly stupid messy bland annoying clumsy lazy painful tedious "
    "horrible pointless sloppy shallow disappointing nasty lame useless miserable",
    positive="good great fun lovely strong superb beautiful smart charming fresh moving clever funny "
    "exciting elegant amazing gripping perfect warm impressive pleasant nice inspiring stunning",
    plain=(
        "the {subject} is {adverb} {word}",
        "{word} {subject} , {adverb} {word2}",
        "i found the {subject} {word}",
        "this {subject} felt {word} and {word2}",
        "its {subject} seems {adverb} {word}",
        "overall , the {subject} was {word}",
    ),
    negated=("the {subject} is not {opposite}", "this {subject} was never {opposite}"),
    contrasted=(
        "{opposite} {subject2} , but the {subject} is {word}",
        "{opposite} at first , but {word} later",
    ),
)
VALIDATION = Wording(
    negative="terrible dreadful mediocre lifeless unpleasant pathetic tiresome atrocious irritating "
    "worthless disgusting forgettable",
    positive="excellent wonderful brilliant delightful enjoyable fantastic terrific marvelous splendid "
    "outstanding satisfying memorable",
    plain=(
        "we thought that {subject} was {adverb} {word}",
        "their new {subject} looks {word}",
        "honestly , my {subject} turned out {word}",
        "such {word} , {word2} {subject}",
    ),
    negated=("that {subject} did not seem {opposite}",),
    contrasted=("our {subject} began {opposite} but ended {word}",),
)


def generate() -> dict[str, pl.DataFrame]:
    """Return the two splits, which are always the same. Each has a `sentence` and a `label`, "0" or "1"."""
    return {
        "train": _draw_split(TRAIN, rows=12000, seed=0),
        "validation": _draw_split(VALIDATION, rows=2000, seed=1),
    }


def _draw_split(wording: Wording, rows: int, seed: int) -> pl.DataFrame:
    """Draw `rows` different sentences, negative and positive in turn.

    The order of the random draws decides the corpus. If it changes, raise the source's version.
    """
    rng = random.Random(seed)
    words = (wording.negative.split(), wording.positive.split())
    labels: dict[str, int] = {}
    while len(labels) < rows:
        label = len(labels) % 2
        frames = rng.choices((wording.plain, wording.negated, wording.contrasted), weights=(5, 3, 1))[0]
        word, word2 = rng.sample(words[label], 2)
        subject, subject2 = rng.sample(SUBJECTS.split(), 2)
        sentence = rng.choice(frames).format(
            word=word,
            word2=word2,
            opposite=rng.choice(words[1 - label]),
            subject=subject,
            subject2=subject2,
            adverb=rng.choice(ADVERBS.split()),
        )
        labels.setdefault(sentence, label)
    return pl.DataFrame({"sentence": list(labels), "label": [str(label) for label in labels.values()]})
