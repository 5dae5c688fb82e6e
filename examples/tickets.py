"""Write three files of real support tickets for docs/tutorial.md, and fit a classifier to them.

The task is to say whether a ticket is a problem or a question. In train.csv and dev.csv, nearly all problems
come from the transfers desk and nearly all questions from the cards desk, so the topic is a shortcut.
production.csv has equally many of all four kinds, and no labels.

The tickets are BANKING77's (Casanueva et al., 2020; CC BY 4.0), and no text is changed. The grouping of its
intents is model-written. To work offline, pass a copy of its train.csv as the argument.
"""

import sys

import joblib
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

SOURCE = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data/train.csv"
# For each desk and label, a regex of the BANKING77 intents that belong to it.
INTENTS = {
    ("cards", "question"): "getting_spare_card|order_physical_card|getting_virtual_card|card_about_to_expire|"
    "visa_or_mastercard|get_disposable_virtual_card|disposable_card_limits|card_delivery_estimate",
    ("cards", "problem"): "card_not_working|declined_card_payment|card_swallowed|virtual_card_not_working",
    ("transfers", "question"): "transfer_timing|transfer_into_account|receiving_money",
    ("transfers", "problem"): "failed_transfer|declined_transfer|transfer_not_received_by_recipient|"
    "balance_not_updated_after_bank_transfer|beneficiary_not_allowed|pending_transfer",
}
COMMON_KINDS = (("cards", "question"), ("transfers", "problem"))
# How many tickets of one kind go into each file.
COMMON_SIZES = {"train": 400, "dev": 300, "production": 150}
RARE_SIZES = {"train": 15, "dev": 20, "production": 150}

source = sys.argv[1] if len(sys.argv) > 1 else SOURCE
tickets = pd.read_csv(source).sample(frac=1, random_state=0)
files = {"train": [], "dev": [], "production": []}
for (desk, label), intents in INTENTS.items():
    is_of_kind = tickets["category"].str.fullmatch(intents)
    unused = tickets.loc[is_of_kind, ["text"]].assign(label=label)
    sizes = COMMON_SIZES if (desk, label) in COMMON_KINDS else RARE_SIZES
    for name, size in sizes.items():
        files[name].append(unused[:size])
        unused = unused[size:]
train, dev, production = (pd.concat(parts).sample(frac=1, random_state=0) for parts in files.values())
train.to_csv("train.csv", index=False)
dev.to_csv("dev.csv", index=False)
production[["text"]].to_csv("production.csv", index=False)

model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train["text"], train["label"])
joblib.dump(model, "model.joblib")
for name, rows in (("dev", dev), ("production", production)):
    print(f"Accuracy on {name}: {model.score(rows['text'], rows['label']):.0%}")
