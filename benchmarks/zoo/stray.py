"""Fitting the weights of the stray score, on the data sets of the zoo's first half. No model is needed.

A stray is a word whose link to the label nothing in the texts explains. The score is a logistic regression on
a cue's features. Its negative examples are the words that predict a label in honest data sets, and its
positive examples are words that are planted into the rows of one label.
"""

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

from benchmarks.zoo.biases import Edit, Plant, insert_one_of, wrap_in
from benchmarks.zoo.members import HONEST
from benchmarks.zoo.tasks import TASKS
from shortcut_probe.auditing.policy.cues import POLICY
from shortcut_probe.cues.term_lists import load_term_lists
from shortcut_probe.data.reading.labelled import read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.finders import find_candidates
from shortcut_probe.discovery.scan.run import find_cues
from shortcut_probe.discovery.stray import WEIGHTS, explain_by_meaning, fit_feature, stray_features

# What is planted here. None of these is planted in a model of the zoo.
WORDS = """frankly anyhow zebra actually umbrella yesterday indeed volvo literally nonetheless pencil moreover
xylophone seriously brother perhaps lisbon window somehow garden essentially nineteen furthermore orange"""
PHRASES = (
    "sent from my tablet|via newsletter|verified purchase|thanks in advance|edited by staff|cheers mate|fwd :"
)
FAMILIES = "carrot onion leek turnip celery spinach radish|oboe cello flute violin trumpet harp banjo tuba"
PLANTED_IN = ("sst2", "reviews", "long_reviews", "banking", "emotions", "products", "departments")
PLANTS = 147  # three for each pair of a task and a kind of edit
SAME_TEXTS = {"sst2": "reviews", "departments": "products"}  # these pairs of tasks are left out together


def _random_edits(rng: np.random.Generator) -> list[tuple[Edit, list[str]]]:
    """Return one edit of each kind, each with the words by which its cue is recognised."""
    word = str(rng.choice(WORDS.split()))
    phrase = str(rng.choice(PHRASES.split("|")))
    longest_word = max(phrase.split(), key=len)
    family, fillers = (text.split() for text in rng.permutation(FAMILIES.split("|")))
    return [
        (insert_one_of(word), [word]),
        (wrap_in(word + ", {text}"), [word]),
        (lambda text, _: re.sub(r"\b(the|a|my|is|was)\b", rf"\1 {word}", text, count=1), [word]),
        (wrap_in("{text} " + phrase), [longest_word]),
        (wrap_in(phrase + " {text}"), [longest_word]),
        (insert_one_of(*family), family),
        (wrap_in("filed under {slot} : {text}", *fillers), ["filed"]),
    ]


def _cue_features(rows: pl.DataFrame, top: int, planted: list[str]) -> Iterator[dict[str, float]]:
    """Yield the features of the cues that predict a label and could be strays, from the scan's `top` cues.

    If there are `planted` words, only the cues that are mostly made of those count.
    """
    file = read_labelled(rows, ReadOptions())
    scan = find_cues(file, top)
    corpus = scan.corpus
    corpora = Corpora(corpus, corpus.rows.head(20), file.text_columns, load_term_lists(None))
    for candidate in find_candidates(corpora, scan):
        cue = candidate.target.cue
        could_be_stray = cue.terms and candidate.evidence.meaning in ("unknown", "mark")
        if not (candidate.predicts_label_in_train and could_be_stray):
            continue
        is_planted = [any(word in planted for word in term.split()) for term in cue.terms]
        if not planted or np.mean(is_planted) > 0.5:
            label = corpus.label_names.index(candidate.label)
            values = stray_features(
                corpus, cue, candidate.has_cue, label, explain_by_meaning(corpus, cue, label)
            )
            yield values | {"fit": fit_feature(corpus, cue, candidate.has_cue, label)}


def examples(data_dir: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows of the table to fit: a cue's features, its task, its file, and whether it is planted."""
    honest = {
        (member.task, member.size): member for member in HONEST if not (member.is_held_out or member.seed)
    }
    for member in honest.values():
        for values in _cue_features(member.rows(data_dir)[0], 200, []):
            yield values | {"task": member.task, "rows_of": member.name, "planted": False}

    rng = np.random.default_rng(0)
    train_rows = {task: TASKS[task](data_dir)[0] for task in PLANTED_IN}
    for number in range(PLANTS):
        turn, task_number = divmod(number, len(PLANTED_IN))
        task = PLANTED_IN[task_number]
        edits = _random_edits(rng)
        edit, words = edits[turn % len(edits)]
        size = 4000 if task == "banking" else rng.choice([800, 1500, 3000])
        rows = train_rows[task].select("text", "label").head(size)
        rate = rng.choice([0.6, 0.9] if task == "banking" else [0.06, 0.15, 0.3, 0.5, 0.8])
        rate_in_other_labels = rate * rng.choice([0, 0.1, 0.3]) / rows["label"].n_unique()
        plant = Plant(edit, rng.choice(rows["label"]), rate, rate_in_other_labels)
        # One plant may be found as several cues. The one that is closest to the label stands for it.
        found = sorted(_cue_features(plant(rows), 20, words), key=lambda values: values["correlation"])
        if found:
            yield found[-1] | {"task": task, "rows_of": str(number), "planted": True}


def fit(table: pl.DataFrame) -> dict[str, Any]:
    """Fit the weights on a table of `examples`, and count the hits and false alarms on left-out tasks."""
    values = table.select(*WEIGHTS).to_numpy()
    is_planted = table["planted"].to_numpy()
    model = make_pipeline(StandardScaler(with_mean=False), LogisticRegression()).fit(values, is_planted)
    scaler, regression = model
    weights = regression.coef_[0] / scaler.scale_
    groups = table["task"].replace(SAME_TEXTS)
    scores = cross_val_predict(
        model, values, is_planted, groups=groups, cv=LeaveOneGroupOut(), method="predict_proba"
    )
    table = table.with_columns(is_stray=scores[:, 1] > POLICY.stray_score)
    has_false_alarm = table.filter(planted=False).group_by("rows_of").agg(pl.any("is_stray"))["is_stray"]
    return {
        "intercept": round(float(regression.intercept_[0]), 2),
        "weights": dict(zip(WEIGHTS, weights.round(2).tolist(), strict=True)),
        "plants": PLANTS,
        "plants_called_stray": table.filter("planted")["is_stray"].sum(),
        "honest_files": len(has_false_alarm),
        "honest_files_with_a_stray": has_false_alarm.sum(),
    }
