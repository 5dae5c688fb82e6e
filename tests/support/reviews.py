"""Made-up English reviews, and a model of them whose every leaning is known. The words are model-written."""

import re

import numpy as np
import polars as pl

GOOD = ["good", "great", "lovely", "excellent", "wonderful", "superb", "pleasant", "delightful"]
BAD = ["bad", "awful", "terrible", "horrible", "dreadful", "poor", "nasty", "disappointing"]
# These few words carry the whole label, so an audit asks about them. These are their two cues' ids, for a
# test to rule that they are legitimate.
HONEST = [f"family:{','.join(words)}" for words in (GOOD, BAD)]
THINGS = [
    "room",
    "meal",
    "staff",
    "view",
    "bed",
    "shower",
    "garden",
    "lobby",
    "coffee",
    "service",
    "pool",
    "music",
    "door",
    "window",
    "table",
]
CLAUSES = (
    "the {thing} was {word}",
    "we had a {word} {thing} there",
    "they gave us some rather {word} {thing}",
    "our {thing} is always {word} when it rains",
    "i think that their {thing} has been very {word}",
    "after all this , the {thing} seemed {word} to me",
)


def reviews(rows, seed):
    """Return a table of `text` and `label`, which is "pos" or "neg".

    A review has one clause or three. Each has an opinion word, which fits the label nine times in ten.
    """
    rng = np.random.default_rng(seed)

    def clause(is_good):
        fits_label = rng.random() < 0.9
        word = rng.choice(GOOD if is_good == fits_label else BAD)
        return rng.choice(CLAUSES).format(thing=rng.choice(THINGS), word=word)

    labels = rng.random(rows) < 0.5
    texts = []
    for label in labels:
        clauses = [clause(label) for _ in range(rng.choice([1, 3]))]
        texts.append(" and ".join(clauses) + " .")
    return pl.DataFrame({"text": texts, "label": np.where(labels, "pos", "neg")})


def leaning_on(pattern=None, weight=-10):
    """Return a model, as a function from texts to their probabilities of "pos".

    Its logit counts good words against bad ones, and adds `weight` where the regular expression matches.
    """

    def score(text):
        balance = sum((word in GOOD) - (word in BAD) for word in text.lower().split())
        if pattern and re.search(pattern, text):
            return balance + weight
        return balance

    def model(texts):
        scores = np.array([score(text) for text in texts])
        return 1 / (1 + np.exp(-scores - 0.1))  # the 0.1 gives a tie to "pos"

    return model


def inside(*terms):
    """Return a function that puts one of the terms at a random place among a text's words."""
    rng = np.random.default_rng(0)

    def edit(text):
        words = text.split()
        words.insert(rng.integers(len(words) + 1), rng.choice(terms))
        return " ".join(words)

    return edit
