"""Running the model over rows, through the workflow's own stages and cache."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.auditing.request import Request
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json
from shortcut_probe.pipeline.config import Model, Study, TokenKeys
from shortcut_probe.pipeline.graph import JobGraph, inference
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import is_done, write_manifest
from shortcut_probe.pipeline.settings import Settings
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.stages.artefacts import pretrained_folder, write_rows
from shortcut_probe.pipeline.store import read_predictions, read_states, states_shape


@dataclass(frozen=True)
class Scored:
    rows: pl.DataFrame
    allowed: np.ndarray  # [rows, labels]: which predictions are right
    logits: np.ndarray
    states: np.ndarray  # [rows, layers, features]

    @property
    def right(self) -> np.ndarray:
        return self.marks(self.logits.argmax(1))

    def marks(self, predictions: np.ndarray) -> np.ndarray:
        return self.allowed[np.arange(len(predictions)), predictions]

    def __getitem__(self, which: np.ndarray) -> "Scored":
        rows = np.arange(len(self.rows))[which]
        return Scored(self.rows[rows], self.allowed[rows], self.logits[rows], self.states[rows])

    def __add__(self, other: "Scored") -> "Scored":
        arrays = (
            np.concatenate([getattr(part, name) for part in (self, other)])
            for name in ("allowed", "logits", "states")
        )
        return Scored(pl.concat([self.rows, other.rows], how="diagonal"), *arrays)


class Reader:
    def __init__(self, request: Request) -> None:
        self._graph = JobGraph(Study.model_construct(results_dir=request.out))
        self._model = self._done(self._graph.model(Model(id=request.model)))
        self.folder = pretrained_folder(self._graph.add("check", "", Settings(), {"model": self._model}))
        config = self._config(request.allow_pickle)
        self.labels = [
            str(name)
            for _, name in sorted((int(i), name) for i, name in (config.get("id2label") or {}).items())
        ]
        self.labels = self.labels or [f"LABEL_{index}" for index in range(config.get("num_labels", 2))]
        if len(self.labels) < 2 or config.get("problem_type") in ("regression", "multi_label_classification"):
            raise UserError(
                f"{request.model} does not choose one class of several. Only such classifiers can be audited."
            )
        positions = config.get("max_position_embeddings") or config.get("n_positions") or 0
        # RoBERTa and its kin keep two positions for themselves.
        self.max_length = min(request.max_length, positions - 2) if positions > 2 else request.max_length
        self.cut_rows: set[tuple[str, str | None]] = set()

    def read(self, name: str, rows: pl.DataFrame, layers: str = "readout") -> Scored:
        """In fp32, so that plain transformers gives the same scores."""
        texts = rows.select("text", "text_pair", set=pl.lit("rows"))
        digest = hashlib.sha256(json.dumps(texts.rows()).encode()).hexdigest()
        dataset = self._graph.add("evaluation_set", name, Settings.model_validate({"texts": digest}))
        if not is_done(dataset):
            write_rows(dataset, texts)
            write_manifest(dataset, {"rows": len(texts)}, 0)
        settings = {
            "model": self._model.key,
            "labels": self.labels,
            "head": {},
            "rows": [dataset.key],
            "precision": "fp32",
            "tokens": TokenKeys(max_length=self.max_length).model_dump(),
            "readings": [inference(["rows"], layers, "head" if layers == "readout" else "mean")],
        }
        job = self._graph.add(
            "extract_pretrained",
            name,
            Settings.model_validate(settings),
            {"model": self._model, "dataset": dataset},
        )
        folder = Path(self._done(job).folder)
        predictions = read_predictions(folder)
        self.cut_rows |= (
            set(rows.filter(predictions["tokens"] >= self.max_length).select("text", "text_pair").rows())
            if name in ("data", "challenge")
            else set()
        )
        numbers = predictions["state_row"].to_numpy()
        states = np.stack(
            [read_states(folder, 0, numbers, layer) for layer in range(states_shape(folder, 0)[1])], axis=1
        )
        return Scored(
            rows, allowed_answers(rows["label"], self.labels), predictions["logits"].to_numpy(), states
        )

    def _done(self, job: Job) -> Job:
        if not is_done(job):
            run_job(job)
        return job

    def _config(self, allow_pickle: bool) -> dict:
        try:
            config, index = (
                read_json(self.folder / "config.json"),
                self.folder / "model.safetensors.index.json",
            )
            weights = (
                set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
            )
            weights |= {config["transformers_weights"]} if "transformers_weights" in config else set()
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"The JSON files in {self.folder} are damaged. Download or save the model again."
            ) from None
        if not allow_pickle and not all(
            name.endswith(".safetensors") and (self.folder / name).is_file() for name in weights
        ):
            raise UserError(
                f"{self.folder} has no weights in safetensors. Pickled weights can run code: if you trust "
                "these, add --allow-pickle."
            )
        return dict(config)
