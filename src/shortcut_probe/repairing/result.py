"""The result of a repair: its fields, which are the keys of repair.json, and its text, page and files."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import upgraded_repair
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.adapting.figures import Adaptation, Change
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.proof.scores import ModelScores, side_by_side, table_lines
from shortcut_probe.report.results import Result, printable
from shortcut_probe.report.templates import template
from shortcut_probe.stats import Estimate

FORMAT_VERSION = 1

# The files and folders that a repair writes.
MODEL = "model"  # a repaired transformers model
PIPELINE = "model.joblib"  # a repaired scikit-learn model
TRAIN = "train.csv"  # training rows in which the cues no longer predict the label
WEIGHTED = "weighted.csv"  # each training row once, with a group and a weight
SCORED = "scored.parquet"  # every test text, with each model's answer
AUDIT_BEFORE = "audit-before"
AUDIT_AFTER = "audit-after"
REPORT = "repair.html"
RESULT = "repair.json"
TO_LABEL = "conflicts_to_label.csv"  # texts from production that the user is asked to label
# None of these may be an input of the same repair. TO_LABEL may, since it comes back once it is filled in.
NO_INPUTS = (MODEL, PIPELINE, TRAIN, WEIGHTED, SCORED, AUDIT_BEFORE, AUDIT_AFTER, REPORT, RESULT)
NAMES = (TO_LABEL, *NO_INPUTS)

# The outcomes of a repair.
REPAIRED = "repaired"
NOTHING_TO_REPAIR = "nothing to repair"
PARTLY_REPAIRED = "partly repaired"
NOT_REPAIRED = "not repaired"
INCONCLUSIVE = "inconclusive"
EXIT_CODES = {REPAIRED: 0, NOTHING_TO_REPAIR: 0, INCONCLUSIVE: 3}  # every other outcome has 1

Findings = dict[str, Any]  # some of the fields of a `RepairResult`, by name


@dataclass(frozen=True)
class CandidateModel:
    """The model that one step of a repair made, as it was judged on the validation rows."""

    step: str
    settings: str  # of its training, in words
    seconds: int
    has_learned_the_task: bool  # whether it is accurate enough where no cue helps it
    is_enough: bool  # whether it also has no gap on any cue
    validation: ModelScores


@dataclass(frozen=True, repr=False, kw_only=True)
class RepairResult(Result):
    """What a repair did. The attributes are the keys of repair.json, as in docs/repair-reference.md."""

    format_version: int = FORMAT_VERSION
    version: str
    key: str = ""  # a hash of everything that went into the new model
    production: dict[str, str] = field(default_factory=dict)  # hashes of the text and labels that judged it
    model: str
    files: dict[str, str]
    outcome: str
    sentence: str
    cues: list[dict[str, Any]] = field(default_factory=list)
    step: str | None = None  # the step that made the new model, or None if no model is offered
    before: ModelScores | None = None
    after: ModelScores | None = None
    change: ModelScores | None = None
    gain_in_production: Estimate | None = None  # in points over the original, by the user's labels
    adaptation: Adaptation | None = None  # what came of training on those labels
    candidates: list[CandidateModel] = field(default_factory=list)
    bars: dict[str, float] = field(default_factory=dict)  # the F1 scores that candidates were held against
    fresh_audit: dict[str, Any] | None = None  # of the new model
    rows: dict[str, list[int]] = field(default_factory=dict)  # the numbers of the validation and test rows
    max_length: int | None = None  # the limit on tokens that the new model was scored with
    saved_as: str = MODEL  # or PIPELINE
    to_collect: list[dict[str, Any]] = field(default_factory=list)  # the kinds of row that are too rare
    to_label: list[int] = field(default_factory=list)  # rows of --unlabelled that are likely to be such
    code: str = ""  # lines of Python that use the weighted rows
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _home: Path = field(default=Path(), compare=False)  # the folder that holds this repair's files
    _temporary: Any = field(default=None, compare=False)  # keeps a temporary `_home` from being deleted

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "RepairResult":
        """Open a finished repair's folder."""
        try:
            values = read_json(Path(folder) / RESULT)
            if values["format_version"] > FORMAT_VERSION:
                raise ValueError("a later release wrote it")
            result = TypeAdapter(cls).validate_python(upgraded_repair(values))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{folder} holds no finished repair ({first_line(error)}). Run it again."
            ) from None
        return replace(result, _home=Path(folder))

    @property
    def model_folder(self) -> Path | None:
        """The new model, for `from_pretrained`. It is None if no transformers model is offered."""
        return self._home / MODEL if self.step and self.saved_as == MODEL else None

    @property
    def model_file(self) -> Path | None:
        """The new model, for `joblib.load`. It is None if no scikit-learn model is offered."""
        return self._home / PIPELINE if self.step and self.saved_as == PIPELINE else None

    @property
    def to_label_file(self) -> Path | None:
        """The unlabelled rows that are likeliest to conflict with a cue. It is None if none are needed."""
        return self._home / TO_LABEL if self.to_label else None

    @property
    def train_file(self) -> Path | None:
        """The corrected training rows. It is None if there was no cue to correct."""
        return self._home / TRAIN if self.cues else None

    @property
    def exit_code(self) -> int:
        """0 if the model is repaired or needs no repair, 3 if that is not proved, and otherwise 1."""
        return EXIT_CODES.get(self.outcome, 1)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model, train.csv, repair.json and repair.html, in place of an earlier repair's."""
        out = OutputFolder(folder)
        out.require_apart(NO_INPUTS, [self.model, *self.files.values()])
        if self._home.resolve() == out.path.resolve():  # the other files are there already
            with out.replacing(REPORT, RESULT) as staged:
                self.write_findings(staged)
            return
        with out.replacing(*NAMES) as staged:
            self.write_findings(staged)
            was_made = {
                self.saved_as: self.step,
                AUDIT_AFTER: self.fresh_audit,
                SCORED: self.before,
                TRAIN: self.cues,
                WEIGHTED: self.cues,
                TO_LABEL: self.to_label and out.is_free(TO_LABEL),
            }
            OutputFolder(self._home).copy_to(staged, *(name for name in was_made if was_made[name]))

    def write_findings(self, folder: Path) -> None:
        """Write only repair.json and repair.html, with no check on what the folder already holds."""
        write_json(folder / RESULT, self.to_dict())
        (folder / REPORT).write_text(self._page(is_whole_page=True), encoding="utf-8")

    def _table(self) -> list[list[Any]]:
        return side_by_side(self.before, self.after, self.change) if self.before else []

    def _production_table(self) -> list[list[Any]]:
        """Return a title and three estimates for each figure of a model that was trained on the labels."""
        adaptation = self.adaptation
        if not (adaptation and adaptation.step):
            return []

        def row(title: str, change: Change) -> list[Any]:
            return [title, change.before, change.after, change.change]

        table = [row(f"Accuracy, label {change.label}", change) for change in adaptation.classes]
        if adaptation.gain:
            table.insert(0, ["Accuracy", adaptation.before, adaptation.after, adaptation.gain])
        if adaptation.scarce_classes:
            table.append(
                row(f"On --data instead, label {adaptation.scarce_classes.label}", adaptation.scarce_classes)
            )
        return table

    def _page(self, is_whole_page: bool) -> str:
        """Render the report, either as a file of its own or as a part of a notebook."""
        extra = {
            "table": self._table(),
            "production_table": self._production_table(),
            "titles": STEPS,
            "is_whole_page": is_whole_page,
        }
        return template("repairing/repair.html").render(self.to_dict() | extra)

    def _repr_html_(self) -> str:
        return self._page(is_whole_page=False)

    def __repr__(self) -> str:
        lines = [self.sentence]
        tables = {
            "In production": self._production_table(),
            f"On {len(self.rows.get('test', ())):,} test rows": self._table(),
        }
        for heading, table in tables.items():
            if table:
                lines += ["", *table_lines(table, [heading, "Before", "After", "Change"])]
        if self.before:
            lines.append("")
        if self.fresh_audit:
            lines.append(f"A fresh audit: {self.fresh_audit['sentence']}")
        lines += self.advice
        lines += [f"  {line}" for line in self.code.splitlines()]
        return "\n".join(map(printable, lines))
