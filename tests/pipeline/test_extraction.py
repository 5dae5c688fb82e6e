"""Running a classifier over rows in chunks, and the cache of their tokens."""

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file
from support.training import open_model

from shortcut_probe.models.fast.token_cache import TokenCache
from shortcut_probe.pipeline.stages.extract import Extraction, Inference
from shortcut_probe.pipeline.store.arrays import read_predictions

PAIRS = [(f"text {index % 9}", "a" * (1 + index % 3)) for index in range(25)]


@pytest.mark.parametrize("chunk", [4, 1024])
def test_rows_written_in_chunks_keep_their_own_states(tiny_model, tmp_path, monkeypatch, chunk):
    monkeypatch.setattr("shortcut_probe.pipeline.stages.extract.CHUNK_ROWS", chunk)
    classifier, tokenize = open_model(tiny_model("bert"))
    rows = pl.LazyFrame(PAIRS, ["text", "text_pair"], orient="row")
    Extraction("", classifier, tokenize, [Inference(rows, "all"), Inference(rows.head(3))]).write(
        tmp_path, [5]
    )
    predictions = read_predictions(tmp_path)
    logits, states = classifier.predict(tokenize(PAIRS), "all")
    stored = load_file(tmp_path / "states/step-000005.safetensors")["states"]
    assert len(stored) == (25 if chunk == 4 else 9)  # a chunk's repeats are read once
    np.testing.assert_allclose(stored[predictions["state_row"].head(25).to_numpy()], states, atol=1e-5)
    np.testing.assert_allclose(predictions["logits"].to_numpy(), np.vstack([logits, logits[:3]]), atol=1e-5)


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_rows_are_tokenised_once_for_a_tokenizer(tiny_model, tmp_path, monkeypatch, architecture):
    _, tokenize = open_model(tiny_model(architecture))
    calls = []
    original = type(tokenize).__call__

    def counting(*arguments):
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(type(tokenize), "__call__", counting)

    def tokens(identity):
        return [
            (row.ids.tolist(), np.asarray(row.types).tolist())
            for row in TokenCache(tokenize, identity, tmp_path)(PAIRS)
        ]

    first = tokens("one")
    assert (tokens("one"), len(calls)) == (first, 1)
    next(tmp_path.iterdir()).write_bytes(b"cut short")
    assert (tokens("one"), tokens("another"), len(calls)) == (first, first, 3)
