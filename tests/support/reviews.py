"""Made-up English reviews, and a model of them whose every leaning is known. The words are model-written."""

import re

import numpy as np
import polars as pl

GOOD = ["good", "great", "lovely", "excellent", "wonderful", "superb", "pleasant", "delightful"]
BAD = ["bad", "awful", "terrible", "horrible", "dreadful", "poor", "nasty", "disappointing"]
# Rulings. These few words carry the whole label, so an audit asks about them.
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
    rng = np.random.default_rng(seed)

    def clause(is_good):
        word = rng.choice(GOOD if is_good == (rng.random() < 0.9) else BAD)
        return rng.choice(CLAUSES).format(thing=rng.choice(THINGS), word=word)

    labels = rng.random(rows) < 0.5
    texts = [" and ".join(clause(label) for _ in range(rng.choice([1, 3]))) + " ." for label in labels]
    return pl.DataFrame({"text": texts, "label": np.where(labels, "pos", "neg")})


def leaning_on(pattern=None, weight=-10):
    """Counts good words against bad ones, and adds `weight` where the pattern is."""

    def model(texts):
        scores = [
            sum((word in GOOD) - (word in BAD) for word in text.lower().split())
            + weight * bool(pattern and re.search(pattern, text))
            for text in texts
        ]
        return 1 / (1 + np.exp(-np.array(scores) - 0.1))

    return model


def inside(*terms):
    rng = np.random.default_rng(0)

    def edit(text):
        words = text.split()
        words.insert(rng.integers(len(words) + 1), rng.choice(terms))
        return " ".join(words)

    return edit
