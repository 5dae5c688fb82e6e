"""Made-up notes on sport or on cooking, whose subject goes with their label. The words are model-written."""

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support.reviews import CLAUSES

SPORT_WORDS, FOOD_WORDS, PRAISE, BLAME = map(
    str.split,
    [
        """match goal referee coach stadium league striker tennis team season penalty tournament football
        hockey athlete playoff defender trophy rugby cricket baseball golf marathon umpire pitcher
        goalkeeper championship racket sprinter soccer""",
        """soup oven recipe butter garlic pasta sauce bread kitchen salad flour cheese onion dessert pepper
        dough cake stew noodles rice sausage pie omelette tomato chicken pudding pancake curry broth gravy""",
        "good great lovely excellent superb pleasant fine splendid brilliant perfect nice amazing",
        "bad awful terrible horrible dreadful poor nasty lousy dull weak rotten dismal",
    ],
)
# Rulings, since these few words carry the whole label.
OPINIONS = [f"family:{','.join(words)}" for words in (PRAISE, BLAME)]


def notes(rows, agreement, seed, share=0.5):
    """`agreement` is how often sport goes with the label 1, and `share` is that label's."""
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < share
    is_sport = labels == (rng.random(rows) < agreement)

    def note(label, is_sport):
        things = rng.choice(SPORT_WORDS if is_sport else FOOD_WORDS, 3)
        words = [rng.choice(PRAISE if label == (rng.random() < 0.8) else BLAME) for _ in things]
        return " and ".join(
            rng.choice(CLAUSES).format(thing=a, word=b) for a, b in zip(things, words, strict=True)
        )

    texts = [*map(note, labels, is_sport)]
    return pl.DataFrame({"text": texts, "label": labels.astype(int).astype(str), "is_sport": is_sport})


def bag_of_words(rows):
    return make_pipeline(CountVectorizer(), LogisticRegression(C=0.1)).fit(rows["text"], rows["label"])


def accuracy(model, rows):
    return 100 * np.mean(model.predict(rows["text"]) == rows["label"].to_numpy())


def true_cost(model, rows):
    return accuracy(model, rows) - accuracy(model, notes(4000, 0.5, 99))


def in_other_words(rows):
    """The same notes as another source would write them. A model of the notes does as well on these."""
    text = pl.col("text").str.replace_all(r"\b(the|we|they|our|i|was|has|is) ", "")
    return rows.with_columns(text=pl.format("Breaking: {} | Daily Digest", text))


def relabelled(rows):
    """Three labels in five are turned round, which no text can show."""
    is_turned = pl.int_range(pl.len()) % 5 < 3
    turned = pl.col("label").replace({"0": "1", "1": "0"})
    return rows.with_columns(label=pl.when(is_turned).then(turned).otherwise("label"))


def filled_in(result, rows):
    """The rows that an audit asked to have labelled, with their true labels."""
    table = pl.DataFrame(result.to_label).drop("text_pair")
    return table.with_columns(label=rows["label"][table["row"] - 1])
