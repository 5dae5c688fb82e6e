"""The user's files, with the model's names for their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.splitting import with_split_groups
from shortcut_probe.data.labels import allowed_answers, canonical, label_key, match_labels
from shortcut_probe.data.reading.labelled import (
    LabelledFile,
    other_columns,
    read_labelled,
    require_same_shape,
)
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.targets import read_for_target
from shortcut_probe.errors import UserError
from shortcut_probe.models.backends.answers import ANOTHER
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.options import Task
from shortcut_probe.models.tokenizing import Texts
from shortcut_probe.repairs.scored import Scored

MIN_UNSEEN_ROWS = 200


@dataclass(frozen=True)
class Inputs:
    files: dict[str, LabelledFile]  # whole, by role: data, and perhaps train and challenge
    data: pl.DataFrame  # the rows that the model is asked about
    challenge: pl.DataFrame | None
    family: str | None  # a column of `challenge`, or else of `data`
    notes: list[str]

    @property
    def train(self) -> LabelledFile:
        return self.files.get("train", self.files["data"])


def read_files(request: Request) -> dict[str, LabelledFile]:
    def read(role: str, options: ReadOptions) -> LabelledFile:
        source, target = getattr(request, role), request.model_options.target
        return (
            read_for_target(source, options, target, role)
            if target
            else read_labelled(source, options, role=role)
        )

    files = {"data": read("data", request.options)}
    for role in ("train", "challenge"):
        if getattr(request, role) is not None:
            try:
                files[role] = read(role, request.options)
            except UserError:  # the options may describe the first file alone
                files[role] = read(role, ReadOptions())
            require_same_shape(files[role], files["data"])
    return files


def task_of(request: Request, files: dict[str, LabelledFile]) -> Task:
    has_pairs = len(files["data"].text_columns) > 1
    if target := request.model_options.target:
        return Task([f"not {target}", target], has_pairs)
    renamed = {canonical(name): theirs for name, theirs in request.labels.items()}
    names = [
        renamed.get(canonical(name), name)
        for role in ("train", "data")
        if role in files
        for name in files[role].labels
    ]
    return Task(list({label_key(name): name for name in [*names, *renamed.values()]}.values()), has_pairs)


def prepare(request: Request, files: dict[str, LabelledFile], model_labels: Sequence[str]) -> Inputs:
    notes = [f"{file.name}: {' '.join(file.account())}" for role, file in files.items()]
    files = {role: _renamed(file, role, request, model_labels) for role, file in files.items()}
    data = files["data"].rows
    if "train" in files:
        unseen = data.join(
            files["train"].rows, ["text", "text_pair"], "anti", nulls_equal=True, maintain_order="left"
        )
        if seen := len(data) - len(unseen):
            drops = len(unseen) >= MIN_UNSEEN_ROWS and unseen["label"].n_unique() == data["label"].n_unique()
            fate = (
                "They were left out." if drops else "The model has seen them, so its scores here flatter it."
            )
            notes.append(f"{seen:,} rows of --data are also in --train. {fate}")
            data = unseen if drops else data
    else:
        notes.append("No --train was given, so --data stands in for the model's training rows.")

    def sample(rows: pl.DataFrame, role: str) -> pl.DataFrame:
        if len(rows) > request.max_rows:
            notes.append(
                f"The audit used a random {request.max_rows:,} of the {len(rows):,} rows of --{role}."
            )
        return rows[np.random.default_rng(0).permutation(len(rows))[: request.max_rows]]

    data = sample(data, "data")
    challenge = sample(files["challenge"].rows, "challenge") if "challenge" in files else None
    data, challenge = with_split_groups(data, challenge)
    for name in request.slices:
        if name not in other_columns(data):
            others = ", ".join(other_columns(data)) or "none"
            raise UserError(
                f"--slice: {files['data'].name} has no column '{name}'. Its other columns are: {others}."
            )
    columns = other_columns(data if challenge is None else challenge)
    family = columns.get(request.family or "subcase")
    if request.family and family is None:
        others = ", ".join(columns) or "none"
        raise UserError(
            f"--family: {files.get('challenge', files['data']).name} has no column '{request.family}'. Its "
            f"other columns are: {others}."
        )
    return Inputs(files, data, challenge, family, notes)


def _renamed(file: LabelledFile, role: str, request: Request, model_labels: Sequence[str]) -> LabelledFile:
    mapping, model_labels = request.labels, [name for name in model_labels if name != ANOTHER]
    if role == "challenge" and (
        request.challenge_labels or {*map(label_key, file.labels)} != {*map(label_key, mapping)}
    ):
        mapping = request.challenge_labels  # HANS's 1 is not MNLI's
    merged = [f"non-{name}" for name in model_labels if len(model_labels) > 2]
    names = match_labels(file.labels, [*merged, *model_labels], mapping)
    if len(names) < len(file.labels) or len(set(names.values())) < 2:
        flag = "--challenge-labels" if role == "challenge" else "--labels"
        raise UserError(
            f"{file.name} has the labels {', '.join(file.labels)}, but the model's are "
            f"{', '.join(model_labels)}. Nothing is guessed. Say which of the model's each one is: {flag} "
            f"{' '.join(f'{name}=...' for name in file.labels)}"
            + (f" (non-{model_labels[0]} means any label but that one)." if len(model_labels) > 2 else "")
            + (
                " To classify single texts with an NLI model, add --zero-shot."
                if len(file.text_columns) == 1 and "entailment" in map(label_key, model_labels)
                else ""
            )
        )
    return replace(file, rows=file.rows.with_columns(pl.col("label").replace_strict(names)))


def texts_in(rows: pl.DataFrame) -> list[Texts]:
    return rows.select("text", "text_pair").rows()


def score(model: CachedPredictor, rows: pl.DataFrame, name: str = "Inference") -> Scored:
    predictions = model.predict(texts_in(rows), name)
    return Scored(rows, allowed_answers(rows["label"], model.predictor.labels), predictions)
