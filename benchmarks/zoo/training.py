"""Training a member as a user would: with plain transformers or scikit-learn."""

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

BASE, MAX_LENGTH = "sentence-transformers/all-MiniLM-L6-v2", 96
BATCH, LEARNING_RATE = 32, 2e-4
HAS_BF16 = detect_hardware().dtype == torch.bfloat16


def base_folder(cache: Path) -> Path:
    """What the members are trained from, saved so that a repair can start from it too."""
    if not (folder := cache / "base").exists():
        AutoModel.from_pretrained(BASE, num_hidden_layers=Member.layers).save_pretrained(cache / "partial")
        AutoTokenizer.from_pretrained(BASE, model_max_length=MAX_LENGTH).save_pretrained(cache / "partial")
        (cache / "partial").rename(folder)
    return folder


def answers(name: str, rows: pl.DataFrame) -> np.ndarray:
    return answers_and_confidence(name, rows)[0]


@torch.no_grad()
def answers_and_confidence(name: str, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    if Path(name).is_file():
        chances = (pipeline := joblib.load(name)).predict_proba(rows["text"].to_list())
        return pipeline.classes_[chances.argmax(1)], chances.max(1)
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    texts, chances = rows.select(pl.col("^text.*$")), np.zeros((len(rows), model.config.num_labels))
    for batch in np.array_split(rows["text"].str.len_chars().arg_sort().to_numpy(), len(rows) // BATCH + 1):
        inputs = tokenizer(*map(list, texts[batch]), padding=True, truncation=True, return_tensors="pt")
        chances[batch] = model(**inputs).logits.softmax(1)
    return np.array([model.config.id2label[number] for number in chances.argmax(1)]), chances.max(1)


def built(member: Member, data_dir: Path, folder: Path) -> str:
    """The model's name. It is trained, and its rows are written, unless that has been done."""
    folder.mkdir(parents=True, exist_ok=True)
    train, test = member.rows(data_dir)
    train.write_csv(folder / "train.csv")
    test.write_csv(folder / "data.csv")
    if "/" in member.model:
        return member.model
    if not (path := folder / member.model).exists():
        partial = folder / "partial"
        if member.model == "minilm":
            train_minilm(train, member, partial)
        else:
            train_pipeline(train, member.model, partial)
        partial.rename(path)
    return str(path)


def train_pipeline(rows: pl.DataFrame, kind: str, path: Path) -> None:
    is_spaced = rows["text"].str.contains(" ").to_numpy().mean() > 0.5
    features = {
        "ngrams": TfidfVectorizer(analyzer="word" if is_spaced else "char", ngram_range=(1, 2), min_df=2),
        "characters": TfidfVectorizer(analyzer="char", ngram_range=(2, 4), min_df=3),
        "embeddings": FunctionTransformer(embedded),
    }[kind]
    pipeline = make_pipeline(features, LogisticRegression(C=10, max_iter=500))
    joblib.dump(pipeline.fit(rows["text"].to_list(), rows["label"]), path)


@cache
def _encoder() -> tuple[Any, Any]:
    return AutoModel.from_pretrained(BASE), AutoTokenizer.from_pretrained(BASE, model_max_length=MAX_LENGTH)


@torch.no_grad()
def embedded(texts: list[str]) -> np.ndarray:
    (model, tokenizer), order = _encoder(), np.argsort([*map(len, texts)])
    vectors = np.zeros((len(texts), model.config.hidden_size), dtype=np.float32)
    for batch in np.array_split(order, len(order) // BATCH + 1):
        inputs = tokenizer([texts[row] for row in batch], padding=True, truncation=True, return_tensors="pt")
        sums = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        vectors[batch] = torch.nn.functional.normalize(sums)
    return vectors


def train_minilm(rows: pl.DataFrame, member: Member, path: Path) -> None:
    torch.manual_seed(member.seed)
    names, labels = np.unique(rows["label"], return_inverse=True)
    tokenizer = AutoTokenizer.from_pretrained(BASE, model_max_length=MAX_LENGTH)
    model = AutoModelForSequenceClassification.from_pretrained(
        BASE, num_hidden_layers=member.layers, id2label=dict(enumerate(names))
    ).train()
    texts, rng = rows.select(pl.col("^text.*$")), np.random.default_rng(member.seed)
    lengths = texts.select(pl.sum_horizontal(pl.all().str.len_chars())).to_series().to_numpy()
    batches = []
    for _ in range(member.epochs if len(names) < 10 else 5):
        order = np.argsort(lengths * rng.uniform(0.7, 1.3, len(lengths)))  # little padding
        parts = np.array_split(order, len(order) // BATCH)
        batches += [parts[index] for index in rng.permutation(len(parts))]
    optimizer = torch.optim.AdamW(
        model.parameters(), LEARNING_RATE * (1 if len(names) < 10 else 3), fused=True
    )
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        inputs = tokenizer(*map(list, texts[batch]), padding=True, truncation=True, return_tensors="pt")
        with torch.autocast("cpu", enabled=HAS_BF16):
            loss = model(**inputs, labels=torch.tensor(labels[batch])).loss
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)
