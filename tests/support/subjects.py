"""Made-up notes on sport or on cooking, whose subject goes with their label. The words are model-written."""

# ruff: noqa: SIM905

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support.reviews import CLAUSES

SPORT_WORDS = """match goal referee coach stadium league striker tennis team season penalty tournament
football hockey athlete playoff defender trophy rugby cricket baseball golf marathon umpire pitcher
goalkeeper championship racket sprinter soccer""".split()
FOOD_WORDS = """soup oven recipe butter garlic pasta sauce bread kitchen salad flour cheese onion dessert
pepper dough cake stew noodles rice sausage pie omelette tomato chicken pudding pancake curry broth
gravy""".split()
PRAISE = "good great lovely excellent superb pleasant fine splendid brilliant perfect nice amazing".split()
BLAME = "bad awful terrible horrible dreadful poor nasty lousy dull weak rotten dismal".split()
# These few words carry the whole label. These are their two cues' ids, for a test to rule them legitimate.
OPINIONS = [f"family:{','.join(words)}" for words in (PRAISE, BLAME)]


def notes(rows, agreement, seed, share=0.5):
    """Return a table of `text`, `label` ("0" or "1") and `is_sport`.

    `agreement` is the share of rows in which the subject goes with the label: sport with 1, cooking with 0.
    `share` is the share of rows with the label 1. Each of a note's three opinion words fits its label four
    times in five.
    """
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < share
    subject_fits_label = rng.random(rows) < agreement
    is_sport = labels == subject_fits_label

    def opinion(label):
        fits_label = rng.random() < 0.8
        return rng.choice(PRAISE if label == fits_label else BLAME)

    def note(label, is_sport):
        things = rng.choice(SPORT_WORDS if is_sport else FOOD_WORDS, 3)
        words = [opinion(label) for _ in things]
        clauses = [
            rng.choice(CLAUSES).format(thing=thing, word=word)
            for thing, word in zip(things, words, strict=True)
        ]
        return " and ".join(clauses)

    texts = list(map(note, labels, is_sport))
    return pl.DataFrame({"text": texts, "label": labels.astype(int).astype(str), "is_sport": is_sport})


def bag_of_words(rows):
    """Return a scikit-learn pipeline of word counts and logistic regression, fitted to the rows."""
    return make_pipeline(CountVectorizer(), LogisticRegression(C=0.1)).fit(rows["text"], rows["label"])


def accuracy(model, rows):
    """Return the accuracy of a scikit-learn model on the rows, in percent."""
    return 100 * np.mean(model.predict(rows["text"]) == rows["label"].to_numpy())


def true_cost(model, rows):
    """Return the points of accuracy that the model loses once the subject says nothing about the label."""
    unbiased_rows = notes(4000, agreement=0.5, seed=99)
    return accuracy(model, rows) - accuracy(model, unbiased_rows)


def in_other_words(rows):
    """Return the same notes as another source would write them. A model of the notes does as well."""
    text = pl.col("text").str.replace_all(r"\b(the|we|they|our|i|was|has|is) ", "")
    return rows.with_columns(text=pl.format("Breaking: {} | Daily Digest", text))


def relabelled(rows):
    """Return the rows with three labels in five flipped, which is a change that no text can show."""
    is_turned = pl.int_range(pl.len()) % 5 < 3
    turned = pl.col("label").replace({"0": "1", "1": "0"})
    return rows.with_columns(label=pl.when(is_turned).then(turned).otherwise("label"))


def filled_in(result, rows):
    """Return the rows that an audit asked to have labelled, with their true labels from `rows`."""
    table = pl.DataFrame(result.to_label).drop("text_pair")
    return table.with_columns(label=rows["label"][table["row"] - 1])  # `row` counts from 1
