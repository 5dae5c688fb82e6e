"""What a repair did, and its files."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import upgraded_repair
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.folder import (
    AUDIT_AFTER,
    MODEL,
    NAMES,
    NO_INPUTS,
    PIPELINE,
    REPORT,
    RESULT,
    SCORED,
    TO_LABEL,
    TRAIN,
    WEIGHTED,
)
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.scores import ModelScores
from shortcut_probe.repairing.tables import as_text, side_by_side
from shortcut_probe.report.results import Result, printable
from shortcut_probe.report.templates import template
from shortcut_probe.stats import Estimate

FORMAT_VERSION = 1
REPAIRED, NOTHING, PARTLY, NOT_REPAIRED, UNPROVEN = (
    "repaired",
    "nothing to repair",
    "partly repaired",
    "not repaired",
    "inconclusive",
)


@dataclass(frozen=True)
class CandidateModel:
    step: str
    settings: str
    seconds: int
    has_learned_the_task: bool
    is_enough: bool
    validation: ModelScores


@dataclass(frozen=True, repr=False, kw_only=True)
class RepairResult(Result):
    """The attributes are the keys of repair.json, which docs/repair-reference.md explains."""

    format_version: int = FORMAT_VERSION
    version: str
    key: str = ""  # of everything that went into it
    production: dict[str, str] = field(default_factory=dict)  # hashes of the text and labels that judged it
    model: str
    files: dict[str, str]
    outcome: str
    sentence: str
    cues: list[dict[str, Any]] = field(default_factory=list)
    step: str | None = None  # that made the model which is offered
    before: ModelScores | None = None
    after: ModelScores | None = None
    change: ModelScores | None = None
    gain_in_production: Estimate | None = None  # over the original, by the user's labels
    candidates: list[CandidateModel] = field(default_factory=list)
    bars: dict[str, float] = field(default_factory=dict)
    fresh_audit: dict[str, Any] | None = None
    rows: dict[str, list[int]] = field(default_factory=dict)
    max_length: int | None = None
    saved_as: str = MODEL  # or PIPELINE
    to_collect: list[dict[str, Any]] = field(default_factory=list)
    to_label: list[int] = field(default_factory=list)  # rows of --unlabelled
    code: str = ""  # that uses the weighted rows
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _home: Path = field(default=Path(), compare=False)
    _temporary: Any = field(default=None, compare=False)  # that folder, for as long as this result lives

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "RepairResult":
        """Open a finished repair's folder."""
        try:
            values = read_json(Path(folder) / RESULT)
            if values["format_version"] > FORMAT_VERSION:
                raise ValueError("a later release wrote it")
            return replace(TypeAdapter(cls).validate_python(upgraded_repair(values)), _home=Path(folder))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{folder} holds no finished repair ({first_line(error)}). Run it again."
            ) from None

    @property
    def model_folder(self) -> Path | None:
        """For `from_pretrained`. None if no transformers model is offered."""
        return self._home / MODEL if self.step and self.saved_as == MODEL else None

    @property
    def model_file(self) -> Path | None:
        """For `joblib.load`. None if no scikit-learn model is offered."""
        return self._home / PIPELINE if self.step and self.saved_as == PIPELINE else None

    @property
    def to_label_file(self) -> Path | None:
        """The unlabelled rows that are likeliest to conflict with a cue. None if none are needed."""
        return self._home / TO_LABEL if self.to_label else None

    @property
    def train_file(self) -> Path | None:
        """The corrected training rows. None if there was no cue to correct."""
        return self._home / TRAIN if self.cues else None

    @property
    def exit_code(self) -> int:
        return {REPAIRED: 0, NOTHING: 0, UNPROVEN: 3}.get(self.outcome, 1)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model, train.csv, repair.json and repair.html, in place of an earlier repair's."""
        out = OutputFolder(folder)
        out.require_apart(NO_INPUTS, [self.model, *self.files.values()])
        is_home = self._home.resolve() == out.path.resolve()  # then its other files are there already
        with out.replacing(*((REPORT, RESULT) if is_home else NAMES)) as staged:
            self._write(staged)
            if not is_home:
                made: dict[str, Any] = {self.saved_as: self.step, AUDIT_AFTER: self.step, SCORED: self.before}
                made |= {
                    TRAIN: self.cues,
                    WEIGHTED: self.cues,
                    TO_LABEL: self.to_label and out.is_free(TO_LABEL),
                }
                OutputFolder(self._home).copy_to(staged, *filter(made.get, made))

    def _write(self, folder: Path) -> None:
        write_json(folder / RESULT, self.to_dict())
        (folder / REPORT).write_text(self._page(is_whole_page=True), encoding="utf-8")

    def _table(self) -> list[list[Any]]:
        return side_by_side(self.before, self.after, self.change) if self.before else []

    def _page(self, is_whole_page: bool) -> str:
        extra = {"table": self._table(), "titles": STEPS, "is_whole_page": is_whole_page}
        return template("repairing/repair.html").render(self.to_dict() | extra)

    def _repr_html_(self) -> str:
        return self._page(is_whole_page=False)

    def __repr__(self) -> str:
        lines = [self.sentence]
        if self.before:
            heading = f"On {len(self.rows['test']):,} test rows"
            lines += ["", *as_text(self._table(), [heading, "Before", "After", "Change"]), ""]
        if self.fresh_audit:
            lines.append(f"A fresh audit: {self.fresh_audit['sentence']}")
        return "\n".join(
            map(printable, [*lines, *self.advice, *(f"  {line}" for line in self.code.splitlines())])
        )
