"""Writes three files of real support tickets, and fits a classifier: is a ticket a problem or a question?

The tickets are BANKING77's (Casanueva et al., 2020; CC BY 4.0), and no text is changed. They are sampled as
if the problems had come from the transfers desk, and the questions from the cards desk. Production has all
kinds. The grouping of the intents is model-written. To work offline, name a copy of its train.csv.
"""

import sys

import joblib
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

SOURCE = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data/train.csv"
INTENTS = {
    ("cards", "question"): "getting_spare_card|order_physical_card|getting_virtual_card|card_about_to_expire|"
    "visa_or_mastercard|get_disposable_virtual_card|disposable_card_limits|card_delivery_estimate",
    ("cards", "problem"): "card_not_working|declined_card_payment|card_swallowed|virtual_card_not_working",
    ("transfers", "question"): "transfer_timing|transfer_into_account|receiving_money",
    ("transfers", "problem"): "failed_transfer|declined_transfer|transfer_not_received_by_recipient|"
    "balance_not_updated_after_bank_transfer|beneficiary_not_allowed|pending_transfer",
}
USUAL = (("cards", "question"), ("transfers", "problem"))

tickets = pd.read_csv(sys.argv[1] if sys.argv[1:] else SOURCE).sample(frac=1, random_state=0)
files = {"train": [], "dev": [], "production": []}
for (desk, label), intents in INTENTS.items():
    rows = tickets[tickets["category"].str.fullmatch(intents)][["text"]].assign(label=label)
    for name, size in zip(files, (400, 300, 150) if (desk, label) in USUAL else (15, 20, 150), strict=True):
        files[name].append(rows[:size])
        rows = rows[size:]
train, dev, production = (pd.concat(parts).sample(frac=1, random_state=0) for parts in files.values())
train.to_csv("train.csv", index=False)
dev.to_csv("dev.csv", index=False)
production[["text"]].to_csv("production.csv", index=False)

model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train["text"], train["label"])
joblib.dump(model, "model.joblib")
for name, rows in (("dev", dev), ("production", production)):
    print(f"Accuracy on {name}: {model.score(rows['text'], rows['label']):.0%}")
