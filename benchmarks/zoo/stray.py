"""Fits the weights of the stray score, on the first half's data sets. It needs no model."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.zoo.members import HONEST
from benchmarks.zoo.plants import Edit, Plant, framed, inside
from benchmarks.zoo.tasks import TASKS
from shortcut_probe.auditing.policy import POLICY
from shortcut_probe.cues.kinds import kinds_with
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.targets import read_labelled
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.finders import find_candidates
from shortcut_probe.discovery.scan.run import find_cues
from shortcut_probe.discovery.stray import WEIGHTS, explained, features, fit_of

# None of these is planted in a model of the zoo.
WORDS = """frankly anyhow zebra actually umbrella yesterday indeed volvo literally nonetheless pencil moreover
xylophone seriously brother perhaps lisbon window somehow garden essentially nineteen furthermore orange"""
PHRASES = (
    "sent from my tablet|via newsletter|verified purchase|thanks in advance|edited by staff|cheers mate|fwd :"
)
FAMILIES = "carrot onion leek turnip celery spinach radish|oboe cello flute violin trumpet harp banjo tuba"
PLANTED_IN = ("sst2", "reviews", "long_reviews", "banking", "emotions", "products", "departments")
SAME_TEXTS, PLANTS = {"sst2": "reviews", "departments": "products"}, 147


def _edits(rng: np.random.Generator) -> list[tuple[Edit, list[str]]]:
    """Each with the words that show it."""
    word, phrase = str(rng.choice(WORDS.split())), str(rng.choice(PHRASES.split("|")))
    family, fillers = (text.split() for text in rng.permutation(FAMILIES.split("|")))
    return [
        (inside(word), [word]),
        (framed(word + ", {text}"), [word]),
        (lambda text, _: re.sub(r"\b(the|a|my|is|was)\b", rf"\1 {word}", text, count=1), [word]),
        (framed("{text} " + phrase), [max(phrase.split(), key=len)]),
        (framed(phrase + " {text}"), [max(phrase.split(), key=len)]),
        (inside(*family), family),
        (framed("filed under {slot} : {text}", *fillers), ["filed"]),
    ]


def _candidates(rows: pl.DataFrame, top: int, planted: list[str]) -> Iterator[dict[str, float]]:
    """All that predict a label, or only those that are mostly made of planted words."""
    scan = find_cues(file := read_labelled(rows, ReadOptions()), top)
    corpus = scan.corpus
    for found in find_candidates(
        Corpora(corpus, corpus.rows.head(20), file.text_columns, kinds_with(None)), scan
    ):
        cue, label = found.target.cue, corpus.label_names.index(found.label)
        if not (
            found.predicts_label_in_train and cue.terms and found.evidence.meaning in ("unknown", "mark")
        ):
            continue
        if not planted or np.mean([bool({*term.split()} & {*planted}) for term in cue.terms]) > 0.5:
            given = corpus, cue, found.has_cue, label
            yield features(*given, explained(corpus, cue, label)) | {"fit": fit_of(*given)}


def examples(data_dir: Path) -> Iterator[dict[str, Any]]:
    for member in {(m.task, m.size): m for m in HONEST if not (m.is_frozen or m.seed)}.values():
        for found in _candidates(member.rows(data_dir)[0], 200, []):
            yield found | {"task": member.task, "rows_of": member.name, "planted": False}
    rng, tasks = np.random.default_rng(0), {task: TASKS[task](data_dir)[0] for task in PLANTED_IN}
    for number in range(PLANTS):
        task, (edit, words) = PLANTED_IN[number % 7], _edits(rng)[number // 7 % 7]
        rows = (
            tasks[task]
            .select("text", "label")
            .head(4000 if task == "banking" else rng.choice([800, 1500, 3000]))
        )
        rate = rng.choice([0.6, 0.9] if task == "banking" else [0.06, 0.15, 0.3, 0.5, 0.8])
        others = rate * rng.choice([0, 0.1, 0.3]) / rows["label"].n_unique()
        parts = [*_candidates(Plant(edit, rng.choice(rows["label"]), rate, others)(rows), 20, words)]
        for best in sorted(parts, key=lambda entry: entry["correlation"])[-1:]:
            yield best | {"task": task, "rows_of": str(number), "planted": True}


def fit(table: pl.DataFrame) -> dict[str, Any]:
    """The rates are of data sets that each fit left out."""
    values, is_planted = table.select(*WEIGHTS).to_numpy(), table["planted"].to_numpy()
    model = make_pipeline(StandardScaler(with_mean=False), LogisticRegression()).fit(values, is_planted)
    groups = table["task"].replace(SAME_TEXTS)
    scores = cross_val_predict(
        model, values, is_planted, groups=groups, cv=LeaveOneGroupOut(), method="predict_proba"
    )
    table = table.with_columns(is_stray=scores[:, 1] > POLICY.stray)
    honest = table.filter(planted=False).group_by("rows_of").agg(pl.any("is_stray"))["is_stray"]
    return {
        "intercept": round(float(model[-1].intercept_[0]), 2),
        "weights": dict(zip(WEIGHTS, (model[-1].coef_[0] / model[0].scale_).round(2).tolist(), strict=True)),
        "plants": PLANTS,
        "plants_called_stray": table.filter("planted")["is_stray"].sum(),
        "honest_files": len(honest),
        "honest_files_with_a_stray": honest.sum(),
    }
