"""Single measurements beside the zoo's members: public models, speed, the baseline gate and word scores.

Each public function takes the data folder, and returns one part of results/measured/detection.json.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.race import describe_machine, in_new_process, peak_kilobytes
from benchmarks.zoo.auditing import FAIL_ABOVE, headline_and_top_cues
from benchmarks.zoo.biases import Plant, insert_one_of
from benchmarks.zoo.members import PUBLIC_SST2, Member
from benchmarks.zoo.tasks import SENTIMENT, TASKS
from benchmarks.zoo.training import CACHE, build_member, train_pipeline
from shortcut_probe import audit, scan

TOXIC_BERT_ROWS = 600
GROWTH_WORD = "pelican"
GROWTH_GAP = 18  # points, in the baseline
GROWTH_TRIALS = 10


def audit_distilbert(data_dir: Path) -> dict[str, Any]:
    """Time an audit of the public SST-2 DistilBERT, with all its training rows and no stored answers."""

    def read(split: str) -> pl.DataFrame:
        return pl.read_parquet(data_dir / f"sst2/{split}.parquet").select("sentence", SENTIMENT)

    train = read("train")
    data = pl.concat([read("validation"), read("test")])
    started = time.monotonic()
    result = audit(PUBLIC_SST2, data, train=train, fail_above=FAIL_ABOVE)
    print(result)
    seconds = round(time.monotonic() - started)
    assert result.accuracy
    figures = {"seconds": seconds, "rows": result.accuracy.rows, "exit_code": result.exit_code()}
    return figures | headline_and_top_cues(result) | describe_machine()


def audit_toxic_bert(data_dir: Path) -> dict[str, Any]:
    """Audit toxic-bert, without its training rows, on forum sentences that are labelled for hate.

    Hate is not quite the model's task. The hateful rows are the rarer ones, so they are taken first.
    """
    rows = TASKS["hate"](data_dir).test.select("text", toxic=(pl.col("label") == "hate").cast(pl.Int8))
    rows = pl.concat([rows.filter(toxic=1), rows.filter(toxic=0)]).head(TOXIC_BERT_ROWS)
    result = audit("unitary/toxic-bert", rows, target="toxic", max_calls=4000, fail_above=FAIL_ABOVE)
    print(result)
    return {"rows": len(rows)} | headline_and_top_cues(result)


def time_bag_of_words_audit(data_dir: Path) -> dict[str, Any]:
    """Measure the time and memory of auditing a cheap model, in a new process so that its imports count."""
    rows = TASKS["sst2"](data_dir).train.unique("text", maintain_order=True)
    folder = CACHE / "timed"
    folder.mkdir(parents=True, exist_ok=True)
    rows[:10_000].write_csv(folder / "train.csv")
    rows[10_000:12_000].write_csv(folder / "data.csv")
    rows[12_000:14_000].select("text").write_csv(folder / "unlabelled.csv")
    train_pipeline(rows[:10_000], "ngrams", folder / "model")
    started = time.monotonic()
    kilobytes = in_new_process(_peak_kilobytes_of_audit, folder)
    seconds = round(time.monotonic() - started)
    return {"seconds": seconds, "peak_gb": round(kilobytes * 1024 / 1e9, 2)} | describe_machine()


def _peak_kilobytes_of_audit(folder: Path) -> int:
    """Audit the model in `folder`, and return this process's peak memory, or 0 if the system hides it."""
    files: dict[str, Any] = {role: folder / f"{role}.csv" for role in ("data", "train", "unlabelled")}
    audit(str(folder / "model"), allow_pickle=True, **files)
    return peak_kilobytes() or 0


def count_growth_alarms(data_dir: Path) -> dict[str, int]:
    """Count how often a gate fails against its baseline when a shortcut's gap doubles, and when it stays.

    The models are an honest one with a bonus added to its logit for one planted word, so that the gap can be
    set exactly. The baseline and the later audits get different samples of 1,000 rows.
    """
    member = Member("reviews_ngrams_1600", "reviews", model="ngrams")
    honest_model = joblib.load(build_member(member, data_dir, CACHE / member.name))
    plant = Plant(insert_one_of(GROWTH_WORD), "positive", rate=0.4, other_rate=0.02)
    train = plant(member.rows(data_dir).train)
    test = TASKS[member.task](data_dir).test
    logits = honest_model.decision_function(test["text"].to_list())

    def percent_flipped(bonus: float) -> float:
        return 100 * np.mean((logits <= 0) & (logits + bonus > 0))

    def model_with_gap(gap: float) -> Callable[[list[str]], np.ndarray]:
        bonus = brentq(lambda candidate: percent_flipped(candidate) - gap, 0, 10)

        def probability_of_positive(texts: list[str]) -> np.ndarray:
            has_word = np.array([GROWTH_WORD in text for text in texts])
            return expit(honest_model.decision_function(texts) + bonus * has_word)

        return probability_of_positive

    failures = {"doubled": 0, "same": 0}
    for trial in range(GROWTH_TRIALS):
        baseline_rows = plant(test.sample(1000, seed=2 * trial))
        later_rows = plant(test.sample(1000, seed=2 * trial + 1))
        baseline = audit(model_with_gap(GROWTH_GAP), baseline_rows, train=train)
        for name, gap in (("doubled", 2 * GROWTH_GAP), ("same", GROWTH_GAP)):
            later = audit(model_with_gap(gap), later_rows, train=train, baseline=baseline)
            if later.exit_code(FAIL_ABOVE) == 1:
                failures[name] += 1
    return failures | {"trials": GROWTH_TRIALS}


def score_suspicion(data_dir: Path) -> dict[str, Any]:
    """Return the AUC with which the scan's suspicion finds the spurious words of Wang and Culotta (2020).

    The score's formula was chosen on the even rows of the alphabetical list, so the odd rows are held out.
    """
    labelled = pl.read_csv(data_dir / "words/reviews_words.csv").sort("word").with_row_index()
    scored = labelled.join(scan(data_dir / "words/reviews.parquet").words(), "word")
    held_out = scored.filter(pl.col("index") % 2 == 1)
    return {
        "listed": len(labelled),
        "scored": len(scored),
        "auc": roc_auc_score(scored["spurious"], scored["suspicion"]),
        "held_out_auc": roc_auc_score(held_out["spurious"], held_out["suspicion"]),
        "z_auc": roc_auc_score(scored["spurious"], -scored["z"]),
    }
