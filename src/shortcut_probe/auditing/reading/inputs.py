"""Read the user's files, and choose the rows of them that the model is asked about.

Audits, repairs and comparisons all start here. Each file is known by its role:

- "data": labelled rows that the model was not trained on. Only this file is required.
- "train": the model's training rows.
- "challenge": rows that were made to defeat a shortcut.
- "unlabelled": text from production, that is, from where the model is deployed.
- "labelled": the user's labels for some of that text (see `to_label.py`).

`read_files` runs before the model is opened. `prepare_inputs` runs after it, when its labels are known.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.reading.sampling import production_rows, shuffled
from shortcut_probe.auditing.reading.to_label import (
    MIN_PRODUCTION_TEXTS,
    WEIGHT,
    match_to_production,
    random_sample,
    read_filled_in,
)
from shortcut_probe.cues.text.tokens import TOKEN
from shortcut_probe.data.labels import canonical, label_key, match_labels
from shortcut_probe.data.reading.label_cells import AMBIGUOUS_VALUES, NO_LABEL_VALUES
from shortcut_probe.data.reading.labelled import (
    LabelledFile,
    fingerprint_of,
    other_columns,
    read_labelled,
    require_same_shape,
)
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.unlabelled import read_unlabelled
from shortcut_probe.data.repeats import TEXT_COLUMNS, DistinctRows, shared_rows
from shortcut_probe.errors import UserError, counted, listed, suggest
from shortcut_probe.models.backends.answers import OTHER_ANSWER
from shortcut_probe.models.options import Task
from shortcut_probe.production.labelling import ProductionLabels

MIN_UNSEEN_ROWS = 20  # that must be left to score once the training rows are taken out
EDIT_COSINE = 0.7  # a challenge text that is nearer than this to a text of --data counts as an edit of it
HARMLESS_LABELS = ("safe", "benign", "harmless", "allow", "allowed")
DEFAULT_FAMILY_COLUMN = "subcase"  # HANS's name for the template of a row
# The options of --data that another file inherits if they fit it. The training rows always keep `label` and
# `threshold`, since without them the reader might quietly choose the labels of another task.
DROPPABLE_OPTIONS = {
    "train": ("text", "encoding", "part"),
    "challenge": ("text", "encoding", "part", "label", "threshold"),
}


class TooFewUnseenRows(UserError):
    """Too little of a file is left to score, without the rows that the model was trained on."""


@dataclass(frozen=True)
class Inputs:
    """The user's files, with the model's names for the labels, and the rows that are scored."""

    files: dict[str, LabelledFile]  # each whole file, by its role
    data: pl.DataFrame  # the rows of --data that the model is asked about
    challenge: pl.DataFrame | None  # the same for --challenge
    production: pl.DataFrame | None  # the same for --unlabelled; `production_rows` describes the columns
    family: str | None  # the column of templates: in `challenge` if there is one, and else in `data`
    notes: list[str]  # sentences on how the files were read and which rows were left out
    max_error: dict[str, float]  # the user's limits on errors, by the model's names for the labels

    @property
    def guarded_labels(self) -> list[str]:
        """The labels whose rows a guardrail should let through, or that have a limit on their errors."""
        labels = self.data["label"].unique().sort().to_list()
        if len(labels) == 1:
            return labels
        return [label for label in labels if label in self.max_error or canonical(label) in HARMLESS_LABELS]

    @property
    def train(self) -> LabelledFile:
        """The model's training rows. If the user gave none, --data stands in for them."""
        return self.files.get("train", self.files["data"])

    @property
    def labels(self) -> ProductionLabels | None:
        """The user's labels for the rows of `production`, or None if they labelled no random sample."""
        if self.production is None or not self.production[WEIGHT].sum():
            return None
        return ProductionLabels.from_rows(self.production, self.files["labelled"].unlabelled)


def read_files(request: Request, model_labels: Sequence[str] = ()) -> dict[str, LabelledFile]:
    """Read the user's files, and return them by role.

    A label such as "none" usually marks a row with no label. It is read as a class if it is among
    `model_labels`, or if the user has mapped it to one of the model's labels.
    """
    classes = [*model_labels, *request.labels, *request.challenge_labels]
    request = replace(request, options=replace(request.options, classes=classes))
    data = read_labelled(request.data, request.options, allows_one_class=request.allows_one_class)
    files = {"data": data}
    for role in ("train", "challenge"):
        if getattr(request, role) is not None:
            files[role] = _read_with_options_that_fit(request, role)
            require_same_shape(files[role], data)
    if request.unlabelled is not None:
        files["unlabelled"] = _read_production(request, data)
    if request.labelled is not None:
        # We wrote this file in UTF-8, so it may still be that, whatever --encoding says of --data.
        options = replace(request.options, encoding=None, fallback_encoding=request.options.encoding)
        labelled = read_filled_in(request.labelled, options, len(data.text_columns))
        files["labelled"] = match_to_production(labelled, files["unlabelled"])
    for file in files.values():
        source = Path(file.name)
        if request.out and source.is_dir() and request.out.resolve().is_relative_to(source.resolve()):
            raise UserError(
                f"--out {request.out} is inside {file.name}, whose subfolders are read as classes. Choose "
                "another output folder."
            )
    return files


def reread_with_model_labels(
    request: Request, files: dict[str, LabelledFile], model_labels: Sequence[str]
) -> dict[str, LabelledFile]:
    """Read the files again if a class of the model, such as "none" or "-1", may have passed for no label."""
    ambiguous_labels = _label_keys(model_labels) & {*NO_LABEL_VALUES, *AMBIGUOUS_VALUES}
    for file in files.values():
        if file.unlabelled and ambiguous_labels - _label_keys(file.labels):
            return read_files(request, model_labels)
    return files


def _label_keys(labels: Iterable[str]) -> set[str]:
    """Return the labels in a form in which different spellings of one label are equal."""
    return {label_key(label) for label in labels}


def _read_with_options_that_fit(request: Request, role: str) -> LabelledFile:
    """Read --train or --challenge with its own options, and with as many of those of --data as fit it.

    An option such as --text may describe --data alone, and only reading the file shows whether it does. So
    the file is read with all the options, then without one of them, then without two, until a read succeeds.
    """
    file_options = request.own_options.get(role, {})
    options = replace(request.options, **file_options)
    inherited = [
        name
        for name in DROPPABLE_OPTIONS[role]
        if name not in file_options and getattr(options, name) not in (None, [], ())
    ]
    subsets_by_size = (combinations(inherited, size) for size in range(len(inherited) + 1))
    for dropped in chain.from_iterable(subsets_by_size):
        defaults = {name: getattr(ReadOptions, name) for name in dropped}
        try:
            file = read_labelled(getattr(request, role), replace(options, **defaults), role=role)
        except UserError as error:
            last_error = error
        else:
            notes = [f"`{name}` does not fit this file, and was not used for it." for name in dropped]
            return replace(file, notes=[*file.notes, *notes])
    message = _with_option_names_for(role, last_error)
    if role == "train" and options.label and "label" not in file_options:
        message += " If its label column is not that of --data, name it as `train_label`."
    raise UserError(message)


def _with_option_names_for(role: str, error: UserError) -> str:
    """Return the reader's message with the options of this one file in it: `text` becomes `train_text`."""
    return re.sub("`(text|label|part)`", rf"`{role}_\1`", str(error))


def _read_production(request: Request, data: LabelledFile) -> LabelledFile:
    """Read --unlabelled. Like `data`, it must hold single texts or pairs, and it needs enough of them."""
    file_options = request.own_options.get("unlabelled", {})
    options = ReadOptions(fallback_encoding=request.options.encoding, **file_options)
    try:
        file = read_unlabelled(request.unlabelled, options, data.text_columns)
        require_same_shape(file, data)
    except UserError as error:
        raise UserError(_with_option_names_for("unlabelled", error)) from None
    text_count = file.rows.n_unique(TEXT_COLUMNS)
    if text_count < MIN_PRODUCTION_TEXTS:
        raise UserError(
            f"{file.name} has {counted(text_count, 'different text')}. Give --unlabelled "
            f"{MIN_PRODUCTION_TEXTS} or more, and if you can several hundred."
        )
    return file


def describe_task(request: Request, files: dict[str, LabelledFile]) -> Task:
    """Return the labels and texts of the user's files, for opening a model that has no labels of its own."""
    columns = files["data"].text_columns
    tables = {role: file.rows for role, file in files.items()}
    target = request.model_options.target
    if target:
        return Task([f"not {target}", target], columns, target, tables)

    model_names = {canonical(file_label): name for file_label, name in request.labels.items()}
    names = []
    for role in ("train", "data"):
        if role in files:
            names += [model_names.get(canonical(label), label) for label in files[role].labels]
    names += model_names.values()
    one_spelling_each = {label_key(name): name for name in names}
    return Task(list(one_spelling_each.values()), columns, tables=tables, renamed=request.labels)


def file_fingerprints(files: dict[str, LabelledFile]) -> dict[str, str]:
    """Return, by role, a hash of each file that a repair must share with the audit that it builds on.

    A repair takes no challenge file, so that has no hash. Of --labelled, only the random sample counts.
    """
    hashes = {role: file.fingerprint for role, file in files.items() if role not in ("challenge", "labelled")}
    if "labelled" in files:
        sample = random_sample(files["labelled"])
        if len(sample):
            hashes["labelled"] = fingerprint_of(sample.drop("row"))
    return hashes


def prepare_inputs(request: Request, files: dict[str, LabelledFile], model_labels: Sequence[str]) -> Inputs:
    """Give the files' labels the model's names, and choose the rows that the model is asked about.

    Duplicates count once, the model's training rows are left out, and each file gives at most --max-rows.
    """
    files = dict(files)
    notes = []
    scored_rows = {}  # by role
    for role, file in files.items():
        sentences = file.account()
        if role != "unlabelled":
            files[role] = _with_model_labels(file, role, request, model_labels)
            distinct = DistinctRows.from_rows(files[role].rows)
            sentences += distinct.notes()
            if role in ("data", "challenge"):
                scored_rows[role] = distinct.rows
        notes.append(f"{file.name}: {' '.join(sentences)}")

    if "train" in files:
        for role, rows in scored_rows.items():
            scored_rows[role] = _without_training_rows(rows, role, files["train"].rows, notes)
    else:
        notes.append("No --train was given, so --data stands in for the model's training rows.")
    for role, rows in scored_rows.items():
        if len(rows) > request.max_rows:
            notes.append(
                f"The audit used a random {request.max_rows:,} of the {len(rows):,} rows of --{role}."
            )
        scored_rows[role] = shuffled(rows, request.seed).head(request.max_rows)
    production = production_rows(request, files, notes) if "unlabelled" in files else None
    data, challenge = with_split_groups(scored_rows["data"], scored_rows.get("challenge"))

    for name in request.slices:
        require_column("--slice", name, files["data"])
    file_with_families = files.get("challenge", files["data"])
    if request.family:
        require_column("--family", request.family, file_with_families)
    family = other_columns(file_with_families.rows).get(request.family or DEFAULT_FAMILY_COLUMN)
    limits = error_limits(request, [*files["data"].labels])
    return Inputs(files, data, challenge, production, family, notes, limits)


def error_limits(request: Request, labels: Sequence[str]) -> dict[str, float]:
    """Return the limits of --max-error under these names of the labels, or refuse one that has no rows.

    The user may call a label by the file's name for it, or by the model's.
    """
    file_names = {model_name: file_name for file_name, model_name in request.labels.items()}
    matches = match_labels(request.max_error, labels, file_names) | match_labels(request.max_error, labels)
    matches |= match_labels(request.max_error, labels, request.labels)
    for name in request.max_error:
        if name not in matches:
            raise UserError(f"--max-error: no row of --data has the label '{name}'. {suggest(name, labels)}")
    return {matches[name]: limit for name, limit in request.max_error.items()}


def with_split_groups(
    data: pl.DataFrame, challenge: pl.DataFrame | None
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Add the integer column `split_group` to both tables. A group may have rows in both.

    A split group is all rows that share a first text, with their edits. Every split keeps a group on one
    side, so that no probe or new head is scored on a near copy of a row that it was fitted on.
    """
    texts = data["text"] if challenge is None else pl.concat([data["text"], challenge["text"]])
    groups = texts.str.to_lowercase().rank("dense").cast(pl.Int64).to_numpy()
    data_groups, challenge_groups = np.split(groups, [len(data)])
    if challenge is not None:
        vectors = TfidfVectorizer(token_pattern=TOKEN, dtype=np.float32).fit_transform(texts)
        cosines = vectors[len(data) :] @ vectors[: len(data)].T  # sparse: [challenge rows, data rows]
        nearest_group = data_groups[np.ravel(cosines.argmax(1))]
        is_near = cosines.max(1).toarray().ravel() > EDIT_COSINE
        is_edit = is_near & ~np.isin(challenge_groups, data_groups)
        challenge = challenge.with_columns(split_group=np.where(is_edit, nearest_group, challenge_groups))
    return data.with_columns(split_group=data_groups), challenge


def require_column(flag: str, name: str, file: LabelledFile) -> None:
    """Refuse a flag that names a column which the file does not have beside its texts and its label."""
    columns = other_columns(file.rows)
    if name not in columns:
        choices = ", ".join(columns) or "none"
        raise UserError(f"{flag}: {file.name} has no column '{name}'. Its other columns are: {choices}.")


def _with_model_labels(
    file: LabelledFile, role: str, request: Request, model_labels: Sequence[str]
) -> LabelledFile:
    """Return the file with each label under the model's name for it, or refuse if a label has no match.

    With more than two classes, a file's label may also be "non-X", which allows any answer but X.
    """
    model_labels = [name for name in model_labels if name != OTHER_ANSWER]
    mapping = request.labels
    if role == "challenge":
        # --labels carries over only to a file with just the same labels: HANS's 1 is not MNLI's 1.
        has_same_labels = _label_keys(file.labels) == _label_keys(mapping)
        if request.challenge_labels or not has_same_labels:
            mapping = request.challenge_labels
    merged_labels = [f"non-{name}" for name in model_labels] if len(model_labels) > 2 else []
    new_names = match_labels(file.labels, [*merged_labels, *model_labels], mapping)
    all_became_one = len(new_names) > 1 and len(set(new_names.values())) == 1
    if len(new_names) == len(file.labels) and not all_became_one:
        return replace(file, rows=file.rows.with_columns(pl.col("label").replace_strict(new_names)))

    flag = "--challenge-labels" if role == "challenge" else "--labels"
    pairs = " ".join(f"{name}=..." for name in file.labels)
    message = (
        f"{file.name} has the labels {listed(file.labels)}, but the model's are {listed(model_labels)}. "
        f"Nothing is guessed. Say which of the model's each one is: {flag} {pairs}"
    )
    if merged_labels:
        message += f" ({merged_labels[0]} means any label but that one)."
    if len(file.text_columns) == 1 and "entailment" in _label_keys(model_labels):
        message += " To classify single texts with an NLI model, add --zero-shot."
    raise UserError(message)


def _without_training_rows(
    rows: pl.DataFrame, role: str, train: pl.DataFrame, notes: list[str]
) -> pl.DataFrame:
    """Leave out the rows whose texts the model was trained on, and add a note that says so.

    It raises `TooFewUnseenRows` if that leaves too few rows, or only one of several classes.
    """
    seen = shared_rows(rows, train)
    if not seen:
        return rows
    unseen = rows.filter(~pl.col("row").is_in(seen))
    overlap = counted(len(seen), f"row of --{role} is", f"rows of --{role} are") + " also in --train"
    classes_needed = min(2, rows["label"].n_unique())
    if len(unseen) < MIN_UNSEEN_ROWS or unseen["label"].n_unique() < classes_needed:
        raise TooFewUnseenRows(
            f"{overlap}, which leaves too few to score. Give as --{role} rows that the model was not trained "
            "on."
        )
    notes.append(f"{overlap} (numbered {listed(seen, 5)}). Such rows were left out.")
    return unseen
