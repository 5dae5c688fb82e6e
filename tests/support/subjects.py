"""Made-up notes on sport or on cooking, whose subject goes with their label. The words are model-written."""

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

SPORT_WORDS = ["match", "goal", "referee", "coach", "stadium", "league", "striker", "tennis", "team", "season", "penalty", "tournament", "football", "hockey", "athlete", "playoff", "score", "defender", "trophy", "rugby"]
FOOD_WORDS = ["soup", "oven", "recipe", "butter", "garlic", "pasta", "sauce", "bread", "kitchen", "salad", "flour", "cheese", "onion", "dessert", "roast", "pepper", "dough", "cake", "stew", "noodles"]
# Each is weak evidence, and none is common, so that the subject is the only costly cue.
PRAISE = (
    ["good", "great", "lovely", "excellent", "superb", "pleasant", "fine", "splendid", "brilliant", "perfect", "nice", "amazing"]
)
BLAME = ["bad", "awful", "terrible", "horrible", "dreadful", "poor", "nasty", "lousy", "dull", "weak", "rotten", "dismal"]


def notes(rows, agreement, seed, share=0.5):
    """`agreement` is how often sport goes with the label 1, and `share` is that label's."""
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < share
    is_sport = labels == (rng.random(rows) < agreement)

    def note(label, is_sport):
        a, b, c, d = rng.choice(SPORT_WORDS if is_sport else FOOD_WORDS, 4, replace=False)
        one, other = (rng.choice(PRAISE if label == (rng.random() < 0.85) else BLAME) for _ in range(2))
        return f"the {a} and the {b} were {one} , and it was {other} with {c} or {d}"

    texts = [*map(note, labels, is_sport)]
    return pl.DataFrame({"text": texts, "label": labels.astype(int).astype(str), "is_sport": is_sport})


def bag_of_words(rows):
    return make_pipeline(CountVectorizer(), LogisticRegression(C=0.1)).fit(rows["text"], rows["label"])


def accuracy(model, rows):
    return 100 * np.mean(model.predict(rows["text"]) == rows["label"].to_numpy())


def true_cost(model, rows):
    return accuracy(model, rows) - accuracy(model, notes(4000, 0.5, 99))
