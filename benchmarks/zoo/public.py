"""What the audit says about public models, and how long it takes."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.race import machine, peak_kilobytes
from benchmarks.zoo.auditing import FAIL_ABOVE, said
from benchmarks.zoo.members import PUBLIC_SST2
from benchmarks.zoo.tasks import SENTIMENT, hate, sst2
from benchmarks.zoo.training import train_pipeline
from shortcut_probe import audit

TOXIC_BERT, TOXIC_ROWS = "unitary/toxic-bert", 600


def distilbert(data_dir: Path) -> dict[str, Any]:
    """With no stored answers, and all of SST-2's training rows."""
    sentences = [pl.read_parquet(data_dir / f"sst2/{name}.parquet") for name in ("validation", "test")]
    train, data = (
        rows.select("sentence", SENTIMENT)
        for rows in (
            pl.read_parquet(data_dir / "sst2/train.parquet"),
            pl.concat(sentences, how="diagonal_relaxed"),
        )
    )
    started = time.monotonic()
    result = audit(PUBLIC_SST2, data, train=train, fail_above=FAIL_ABOVE)
    print(result)
    figures = {"seconds": round(time.monotonic() - started), "rows": result.accuracy and result.accuracy.rows}
    return figures | {"exit_code": result.exit_code()} | said(result) | machine()


def toxic_bert(data_dir: Path) -> dict[str, Any]:
    """On forum sentences that are labelled for hate, which is not quite its task. It has no training rows."""
    rows = hate(data_dir)[1].select("text", toxic=(pl.col("label") == "hate").cast(pl.Int8))
    rows = pl.concat([rows.filter(toxic=1), rows.filter(toxic=0)]).head(TOXIC_ROWS)
    result = audit(TOXIC_BERT, rows, target="toxic", max_calls=4000, fail_above=FAIL_ABOVE)
    print(result)
    return {"rows": len(rows)} | said(result)


def cheap_audit(data_dir: Path, cache: Path) -> dict[str, Any]:
    """In a process of its own, so that the imports and the memory count."""
    rows, folder = sst2(data_dir)[0].unique("text", maintain_order=True), cache / "timed"
    folder.mkdir(parents=True, exist_ok=True)
    rows[:10_000].write_csv(folder / "train.csv")
    rows[10_000:12_000].write_csv(folder / "data.csv")
    rows[12_000:14_000].select("text").write_csv(folder / "unlabelled.csv")
    train_pipeline(rows[:10_000], "ngrams", folder / "model")
    started = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        kilobytes = fresh.submit(_audit, folder).result()
    return {"seconds": round(time.monotonic() - started), "peak_gb": round((kilobytes or 0) * 1024 / 1e9, 2)}


def _audit(folder: Path) -> int | None:
    files: dict[str, Any] = {role: folder / f"{role}.csv" for role in ("data", "train", "unlabelled")}
    audit(str(folder / "model"), allow_pickle=True, **files)
    return peak_kilobytes()
