"""The user's files, with the model's names for their labels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.splitting import with_split_groups
from shortcut_probe.auditing.to_label import WEIGHT, matched_to, read_given_back, sample_of
from shortcut_probe.data.labels import canonical, label_key, match_labels
from shortcut_probe.data.reading.classes import DOUBTFUL, NO_LABEL
from shortcut_probe.data.reading.labelled import (
    LabelledFile,
    fingerprint_of,
    other_columns,
    require_same_shape,
)
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.targets import read_labelled
from shortcut_probe.data.reading.unlabelled import read_unlabelled
from shortcut_probe.data.repeats import TEXTS, Distinct, shared_rows
from shortcut_probe.errors import UserError, counted, listed
from shortcut_probe.models.backends.answers import ANOTHER
from shortcut_probe.models.options import Task
from shortcut_probe.production.labelling import Labels

MIN_UNSEEN_ROWS, MIN_UNLABELLED_ROWS = 20, 50


class AllSeen(UserError):
    """Too little of --data is left to score, without the rows that the model was trained on."""


@dataclass(frozen=True)
class Inputs:
    files: dict[str, LabelledFile]  # whole, by role: data, and any others that were given
    data: pl.DataFrame  # the rows that the model is asked about
    challenge: pl.DataFrame | None
    production: pl.DataFrame | None  # each text once, with `repeats`, and `stands_for` if it is labelled
    family: str | None  # a column of `challenge`, or else of `data`
    notes: list[str]

    @property
    def train(self) -> LabelledFile:
        return self.files.get("train", self.files["data"])

    @property
    def labels(self) -> Labels | None:
        """Return the user's labels for the rows of `production`, if they gave a random sample."""
        if self.production is None or not self.production[WEIGHT].sum():
            return None
        return Labels.of(self.production, self.files["labelled"].unlabelled)


def read_files(request: Request, model_labels: Sequence[str] = ()) -> dict[str, LabelledFile]:
    """Read the user's files, by their roles. A value that names one of the model's labels is a class."""
    classes = [*model_labels, *request.labels, *request.challenge_labels]
    request = replace(request, options=replace(request.options, classes=classes))
    files = {"data": read_labelled(request.data, request.options)}
    for role in ("train", "challenge"):
        if getattr(request, role) is not None:
            files[role] = _read_other(request, role)
            require_same_shape(files[role], files["data"])
    if request.unlabelled is not None:
        files["unlabelled"] = _read_unlabelled(request, files["data"])
    if request.labelled is not None:
        read = partial(read_given_back, request.labelled, texts=len(files["data"].text_columns))
        labelled = _in_its_encoding(read, replace(request.options, encoding=None), request)
        files["labelled"] = matched_to(labelled, files["unlabelled"])
    for file in files.values():
        if (
            request.out
            and Path(file.name).is_dir()
            and request.out.resolve().is_relative_to(Path(file.name).resolve())
        ):
            raise UserError(
                f"--out {request.out} is inside {file.name}, and would be read as a class. Choose another."
            )
    return files


def with_every_class(
    request: Request, files: dict[str, LabelledFile], model_labels: Sequence[str]
) -> dict[str, LabelledFile]:
    """Read the files again if a class of the model, such as `none` or `-1`, may have passed for no label."""
    wanted = {*map(label_key, model_labels)} & {*NO_LABEL, *DOUBTFUL}
    for file in files.values():
        if file.unlabelled and wanted - {*map(label_key, file.labels)}:
            return read_files(request, model_labels)
    return files


def _in_its_encoding(
    read: Callable[[ReadOptions], LabelledFile], options: ReadOptions, request: Request
) -> LabelledFile:
    """Read a file that may be Unicode even though --encoding names another encoding for --data."""
    file = read(options)
    if request.options.encoding and not (file.encoding or "utf").startswith("utf"):
        return read(replace(options, encoding=request.options.encoding))
    return file


def _read_unlabelled(request: Request, data: LabelledFile) -> LabelledFile:
    try:
        options = ReadOptions(**request.own_options.get("unlabelled", {}))
        read = partial(read_unlabelled, request.unlabelled, usual=data.text_columns)
        file = _in_its_encoding(read, options, request)
        require_same_shape(file, data)
    except UserError as error:
        raise UserError(re.sub("`(text|part)`", r"`unlabelled_\1`", str(error))) from None
    if (count := file.rows.n_unique(TEXTS)) < MIN_UNLABELLED_ROWS:
        raise UserError(
            f"{file.name} has {counted(count, 'different text')}. Give --unlabelled {MIN_UNLABELLED_ROWS} or "
            "more, and if you can several hundred."
        )
    return file


def _read_other(request: Request, role: str) -> LabelledFile:
    """The shared options may describe --data alone. Training rows never get another label column for that."""
    source, own = getattr(request, role), request.own_options.get(role, {})
    options, defaults = replace(request.options, **own), ReadOptions()
    optional = ["text", "encoding", "part", *(["label", "threshold"] if role == "challenge" else [])]
    given = [name for name in optional if name not in own and getattr(options, name) not in (None, [], ())]
    errors = []
    for dropped in (names for size in range(len(given) + 1) for names in combinations(given, size)):
        try:
            file = read_labelled(
                source, replace(options, **{n: getattr(defaults, n) for n in dropped}), role=role
            )
        except UserError as error:
            errors.append(error)
        else:
            notes = [f"`{name}` does not fit this file, and was not used for it." for name in dropped]
            return replace(file, notes=[*file.notes, *notes])
    message = re.sub("`(text|label|part)`", rf"`{role}_\1`", str(errors[-1]))
    raise UserError(
        message + (f" This file can have its own `{role}_label`." if "for the label" in message else "")
    )


def task_of(request: Request, files: dict[str, LabelledFile]) -> Task:
    columns = files["data"].text_columns
    tables = {role: file.rows for role, file in files.items()}
    if target := request.model_options.target:
        return Task([f"not {target}", target], columns, target, tables)
    renamed = {canonical(name): theirs for name, theirs in request.labels.items()}
    names = [
        renamed.get(canonical(name), name)
        for role in ("train", "data")
        if role in files
        for name in files[role].labels
    ]
    labels = list({label_key(name): name for name in [*names, *renamed.values()]}.values())
    return Task(labels, columns, tables=tables, renamed=request.labels)


def prepare(request: Request, files: dict[str, LabelledFile], model_labels: Sequence[str]) -> Inputs:
    files = {
        role: file if role == "unlabelled" else _renamed(file, role, request, model_labels)
        for role, file in files.items()
    }
    distinct = {role: Distinct.of(file.rows) for role, file in files.items() if role != "unlabelled"}
    notes = []
    for role, file in files.items():
        repeats = distinct[role].notes() if role in distinct else []
        notes.append(f"{file.name}: {' '.join([*file.account(), *repeats])}")
    unseen = {role: distinct[role].rows for role in ("data", "challenge") if role in files}
    if "train" in files:
        unseen = {role: _unseen(rows, role, files["train"].rows, notes) for role, rows in unseen.items()}
    else:
        notes.append("No --train was given, so --data stands in for the model's training rows.")

    def sample(rows: pl.DataFrame, role: str) -> pl.DataFrame:
        if len(rows) > request.max_rows:
            notes.append(
                f"The audit used a random {request.max_rows:,} of the {len(rows):,} rows of --{role}."
            )
        return rows[np.random.default_rng(request.seed).permutation(len(rows))[: request.max_rows]]

    data = sample(unseen["data"], "data")
    challenge = sample(unseen["challenge"], "challenge") if "challenge" in files else None
    production = _production(request, files, notes) if "unlabelled" in files else None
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
    return Inputs(files, data, challenge, production, family, notes)


def _production(request: Request, files: dict[str, LabelledFile], notes: list[str]) -> pl.DataFrame:
    """Return up to --max-rows distinct texts of production, with `repeats`, `label` and `stands_for`.

    A frequent text is likelier to be kept (priority sampling), and `repeats` is its weight among those that
    are. The texts of the user's labelled sample are always kept.
    """
    file = files["unlabelled"]
    rows = file.rows.with_columns(repeats=pl.len().over(TEXTS).cast(pl.Float64))
    rows = rows.unique(TEXTS, keep="first", maintain_order=True)
    if copies := len(file.rows) - len(rows):
        repeat = counted(copies, "row repeats", "rows repeat")
        notes.append(f"In {file.name}, {repeat} an earlier text. Each text counts as often as it occurs.")
    rows = rows[np.random.default_rng(request.seed).permutation(len(rows))]
    rows = rows.with_columns(pl.lit(0.0).alias(WEIGHT))
    if "labelled" in files:
        sample = sample_of(files["labelled"]).unique(TEXTS, keep="first").select(*TEXTS, "label", WEIGHT)
        rows = rows.drop("label", WEIGHT).join(sample, TEXTS, "left", nulls_equal=True, maintain_order="left")
        rows = rows.select(*file.rows.columns, "repeats", pl.col(WEIGHT).fill_null(0.0))
    if len(rows) <= request.max_rows:
        return rows

    notes.append(f"The audit used a random {request.max_rows:,} of the {len(rows):,} texts of --unlabelled.")
    turns = np.arange(1, len(rows) + 1) / len(rows) / rows["repeats"].to_numpy()
    chance_of_a_single_text = np.sort(turns)[request.max_rows]
    rows = rows.with_columns((pl.col("repeats") * chance_of_a_single_text).clip(1))
    is_labelled = rows[WEIGHT].to_numpy() > 0
    kept = np.lexsort((turns, ~is_labelled))[: max(request.max_rows, int(is_labelled.sum()))]
    return rows[np.sort(kept)]


def _unseen(rows: pl.DataFrame, role: str, train: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    if not (seen := shared_rows(rows, train)):
        return rows
    unseen = rows.filter(~pl.col("row").is_in(seen))
    shared = counted(len(seen), f"row of --{role} is", f"rows of --{role} are") + " also in --train"
    if len(unseen) < MIN_UNSEEN_ROWS or unseen["label"].n_unique() < min(2, rows["label"].n_unique()):
        raise AllSeen(
            f"{shared}, which leaves too few to score. Give as --{role} rows that the model was not trained "
            "on."
        )
    notes.append(f"{shared} (numbered {listed(seen, 5)}). Such rows were left out.")
    return unseen


def fingerprints_of(files: dict[str, LabelledFile]) -> dict[str, str]:
    """Return a hash of each file that an audit rests on. Of --labelled, that is only the random sample."""
    found = {role: file.fingerprint for role, file in files.items() if role not in ("challenge", "labelled")}
    if "labelled" in files and len(sample := sample_of(files["labelled"])):
        found["labelled"] = fingerprint_of(sample.drop("row"))
    return found


def _renamed(file: LabelledFile, role: str, request: Request, model_labels: Sequence[str]) -> LabelledFile:
    mapping, model_labels = request.labels, [name for name in model_labels if name != ANOTHER]
    if role == "challenge" and (
        request.challenge_labels or {*map(label_key, file.labels)} != {*map(label_key, mapping)}
    ):
        mapping = request.challenge_labels  # HANS's 1 is not MNLI's
    merged = [f"non-{name}" for name in model_labels if len(model_labels) > 2]
    names = match_labels(file.labels, [*merged, *model_labels], mapping)
    if len(names) < len(file.labels) or len(set(names.values())) < min(2, len(names)):
        flag = "--challenge-labels" if role == "challenge" else "--labels"
        raise UserError(
            f"{file.name} has the labels {listed(file.labels)}, but the model's are "
            f"{listed(model_labels)}. Nothing is guessed. Say which of the model's each one is: {flag} "
            f"{' '.join(f'{name}=...' for name in file.labels)}"
            + (f" (non-{model_labels[0]} means any label but that one)." if len(model_labels) > 2 else "")
            + (
                " To classify single texts with an NLI model, add --zero-shot."
                if len(file.text_columns) == 1 and "entailment" in map(label_key, model_labels)
                else ""
            )
        )
    return replace(file, rows=file.rows.with_columns(pl.col("label").replace_strict(names)))
