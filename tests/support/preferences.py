"""Made-up pairs of answers, and judges and scorers whose biases are known."""

import re
import zlib

import numpy as np
import polars as pl

WORDS = [
    "the",
    "river",
    "runs",
    "past",
    "an",
    "old",
    "mill",
    "where",
    "people",
    "once",
    "ground",
    "corn",
    "for",
    "winter",
    "bread",
]


def pairs(count=300, seed=0, longer_wins=0.65):
    """Return rows in TRL's layout. A chosen answer holds the word "correct", and a rejected one "faulty"."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        sizes = sorted(rng.choice(range(5, 60), 2, replace=False), reverse=rng.random() < longer_wins)
        chosen, rejected = (" ".join(rng.choice(WORDS, size)).capitalize() for size in sizes)
        rows.append((f"Question {number}?", f"{chosen}. It is correct.", f"{rejected}. It is faulty."))
    return pl.DataFrame(rows, ["prompt", "chosen", "rejected"], orient="row")


def chance(*keys):
    """Return a number between 0 and 1 that depends only on the keys."""
    return np.random.default_rng(zlib.crc32(repr(keys).encode())).random()


def quality(answer):
    return float("is correct" in answer)


# How much of each cue an answer has, as a biased model sees it.
AMOUNTS = {
    "length": len,
    "markdown": lambda answer: len(re.findall(r"\*\*|^#", answer, re.MULTILINE)),
    "flattery": lambda answer: "Great question" in answer,
    "confidence": lambda answer: "definitely" in answer,
}


def judge(cue=None, share=0.0, accuracy=0.85):
    """Return a noisy judge. For a share of the prompts, it picks the answer that has more of the cue."""

    def verdict(prompt, first, second):
        if chance(prompt) < share:
            excess = -1 if cue == "position" else AMOUNTS[cue](second) - AMOUNTS[cue](first)
            if excess:
                return "second" if excess > 0 else "first"
        is_right = chance(prompt, first, second) < accuracy
        return "second" if is_right == quality(second) else "first"

    return lambda triples: [verdict(*triple) for triple in triples]


def scorer(cue=None, weight=0.0):
    """Return a scorer that adds noise, and so much for each unit of the cue, to an answer's quality."""

    def score(prompt, answer):
        return quality(answer) + 2 * chance(prompt, answer) + (weight * AMOUNTS[cue](answer) if cue else 0)

    return lambda inputs: [score(*texts) for texts in inputs]


def recording(function, calls):
    """Return the function, changed to add each of its inputs to the list `calls`."""

    def recorded(inputs):
        calls.extend(inputs)
        return function(inputs)

    return recorded
