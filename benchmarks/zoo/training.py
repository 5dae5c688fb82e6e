"""Train and run the zoo's models as a user would: with plain transformers or scikit-learn.

A model is passed around as a string: the path of a joblib file, a transformers folder, or a hub id.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

from benchmarks.zoo.members import Member
from shortcut_probe.models.hardware import detect_hardware

CACHE = Path("results/zoo")  # holds the trained models, their rows, and their audits and repairs
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 96
BATCH_SIZE = 32
LEARNING_RATE = 2e-4
MANY_CLASSES = 10  # a task with this many is trained for 5 epochs, at three times the learning rate
HAS_BF16 = detect_hardware().dtype == torch.bfloat16
TEXT_COLUMNS = pl.col("^text.*$")


def base_folder() -> Path:
    """Return a folder with the shortened MiniLM that the members start from, for a repair's `--base`."""
    folder = CACHE / "base"
    if not folder.exists():
        partial = CACHE / "partial"
        AutoModel.from_pretrained(MINILM, num_hidden_layers=Member.layers).save_pretrained(partial)
        AutoTokenizer.from_pretrained(MINILM, model_max_length=MAX_TOKENS).save_pretrained(partial)
        partial.rename(folder)
    return folder


def build_member(member: Member, data_dir: Path, folder: Path) -> str:
    """Write the member's train.csv and data.csv to `folder`, and return its model, trained if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    train, test = member.rows(data_dir)
    train.write_csv(folder / "train.csv")
    test.write_csv(folder / "data.csv")
    is_hub_id = "/" in member.model
    if is_hub_id:
        return member.model
    return train_if_missing(train, member, folder / member.model)


def train_if_missing(rows: pl.DataFrame, member: Member, path: Path) -> str:
    """Train the member's kind of model on the rows unless `path` exists, and return the path.

    The model is saved under another name first, so that an interrupted run leaves nothing at `path`.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name("partial")
        if member.model == "minilm":
            _fine_tune(rows, member, partial)
        else:
            train_pipeline(rows, member.model, partial)
        partial.rename(path)
    return str(path)


def tfidf_analyzer(rows: pl.DataFrame) -> str:
    """Return "word" if most texts contain a space, and otherwise "char", as Chinese needs."""
    share_with_space = rows["text"].str.contains(" ").to_numpy().mean()
    return "word" if share_with_space > 0.5 else "char"


def train_pipeline(rows: pl.DataFrame, kind: str, path: Path) -> None:
    """Fit a logistic regression on this kind of features, and save it with joblib."""
    features = {
        "ngrams": TfidfVectorizer(analyzer=tfidf_analyzer(rows), ngram_range=(1, 2), min_df=2),
        "characters": TfidfVectorizer(analyzer="char", ngram_range=(2, 4), min_df=3),
        "embeddings": FunctionTransformer(embedded),
    }
    if "text_pair" in rows:
        features["ngrams"] = TfidfVectorizer(analyzer=words_of_pair, min_df=2)
    pipeline = make_pipeline(features[kind], LogisticRegression(C=10, max_iter=500))
    pipeline.fit(pipeline_inputs(rows), rows["label"])
    joblib.dump(pipeline, path)


def pipeline_inputs(rows: pl.DataFrame) -> list[Any]:
    """Return each row's text, or a tuple of its two texts."""
    return rows.select("text", "text_pair").rows() if "text_pair" in rows else rows["text"].to_list()


def words_of_pair(texts: tuple[str, str]) -> list[str]:
    """Return the words of the second text, marked by whether the first has them, and the count of new ones.

    The saved pipelines refer to this function by its module and name.
    """
    first, second = (re.findall(r"\w+", text.lower()) for text in texts)
    marks = ["shared" if word in first else "new" for word in second]
    return [
        *(f"{mark} {word}" for mark, word in zip(marks, second, strict=True)),
        f"{marks.count('new')} new",
    ]


@cache
def _encoder() -> tuple[Any, Any]:
    """Load the whole MiniLM and its tokenizer, once."""
    tokenizer = AutoTokenizer.from_pretrained(MINILM, model_max_length=MAX_TOKENS)
    return AutoModel.from_pretrained(MINILM), tokenizer


@torch.no_grad()
def embedded(texts: list[str]) -> np.ndarray:
    """Return MiniLM's mean-pooled unit vector of each text, as [texts, features].

    The saved pipelines refer to this function by its module and name.
    """
    model, tokenizer = _encoder()
    by_length = np.argsort([len(text) for text in texts])  # batches of similar lengths need little padding
    vectors = np.zeros((len(texts), model.config.hidden_size), dtype=np.float32)
    for batch in np.array_split(by_length, len(texts) // BATCH_SIZE + 1):
        inputs = tokenizer([texts[row] for row in batch], padding=True, truncation=True, return_tensors="pt")
        states = model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        vectors[batch] = torch.nn.functional.normalize(states.sum(1))
    return vectors


def _tokenize(tokenizer: Any, rows: pl.DataFrame) -> Any:
    """Return the padded tensors for a batch of single texts or pairs."""
    columns = [column.to_list() for column in rows.select(TEXT_COLUMNS)]
    return tokenizer(*columns, padding=True, truncation=True, return_tensors="pt")


def _training_batches(rows: pl.DataFrame, epochs: int, seed: int) -> list[np.ndarray]:
    """Return the row numbers of every batch, in training order.

    Each epoch sorts the rows by a jittered length, so that batches differ but need little padding.
    """
    rng = np.random.default_rng(seed)
    lengths = rows.select(pl.sum_horizontal(TEXT_COLUMNS.str.len_chars())).to_series().to_numpy()
    batches = []
    for _ in range(epochs):
        order = np.argsort(lengths * rng.uniform(0.7, 1.3, len(rows)))
        epoch = np.array_split(order, len(rows) // BATCH_SIZE)
        batches += [epoch[index] for index in rng.permutation(len(epoch))]
    return batches


def _fine_tune(rows: pl.DataFrame, member: Member, path: Path) -> None:
    """Fine-tune the first layers of MiniLM as a classifier, on the CPU, and save it with its tokenizer."""
    torch.manual_seed(member.seed)
    names, labels = np.unique(rows["label"], return_inverse=True)
    tokenizer = AutoTokenizer.from_pretrained(MINILM, model_max_length=MAX_TOKENS)
    model = AutoModelForSequenceClassification.from_pretrained(
        MINILM, num_hidden_layers=member.layers, id2label=dict(enumerate(names))
    ).train()
    epochs = member.epochs
    learning_rate = LEARNING_RATE
    if len(names) >= MANY_CLASSES:
        epochs = 5
        learning_rate *= 3
    batches = _training_batches(rows, epochs, member.seed)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        inputs = _tokenize(tokenizer, rows[batch])
        with torch.autocast("cpu", enabled=HAS_BF16):
            loss = model(**inputs, labels=torch.tensor(labels[batch])).loss
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)


@torch.no_grad()
def predict_with_confidence(model: str, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's predicted label, and the probability that the model gives to that label."""
    if Path(model).is_file():
        pipeline = joblib.load(model)
        probabilities = pipeline.predict_proba(pipeline_inputs(rows))
        return pipeline.classes_[probabilities.argmax(1)], probabilities.max(1)
    classifier = AutoModelForSequenceClassification.from_pretrained(model)
    tokenizer = AutoTokenizer.from_pretrained(model)
    probabilities = np.zeros((len(rows), classifier.config.num_labels))
    by_length = rows["text"].str.len_chars().arg_sort().to_numpy()
    for batch in np.array_split(by_length, len(rows) // BATCH_SIZE + 1):
        probabilities[batch] = classifier(**_tokenize(tokenizer, rows[batch])).logits.softmax(1)
    labels = [classifier.config.id2label[number] for number in probabilities.argmax(1)]
    return np.array(labels), probabilities.max(1)


def predict_labels(model: str, rows: pl.DataFrame) -> np.ndarray:
    """Return the label that the model predicts for each row."""
    return predict_with_confidence(model, rows)[0]


def is_correct(model: str, rows: pl.DataFrame) -> np.ndarray:
    """Return for each row whether the model predicts its label."""
    return predict_labels(model, rows) == rows["label"].to_numpy()
