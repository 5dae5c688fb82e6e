"""What an audit found, and how that is saved and loaded.

The result only holds findings. Where it is asked for a judgement, such as the exit code, it asks `policy`.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shortcut_probe.auditing.folder import (
    ALL_FILES,
    BASELINE,
    NEVER_INPUTS,
    REPAIRED,
    REPORT,
    RESULT,
    RETRAIN,
    RULINGS,
    SUMMARY,
    TO_LABEL,
)
from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.judging.rulings import rulings_file
from shortcut_probe.auditing.locating.location import Location
from shortcut_probe.auditing.locating.new_head import HeadRefit
from shortcut_probe.auditing.measuring.accuracy import Rates, Slice, fall_in_production
from shortcut_probe.auditing.policy.doubts import DoubtKind
from shortcut_probe.auditing.policy.outcome import (
    SHORTCUT,
    classes_over_limit,
    exit_code,
    failing_cues,
    surely_falls,
)
from shortcut_probe.auditing.preferences.measuring import Preferences
from shortcut_probe.auditing.reading.to_label import to_label_csv
from shortcut_probe.auditing.reporting.page import render_page
from shortcut_probe.auditing.reporting.sentences import terminal_text
from shortcut_probe.auditing.summary import is_a_summary, summary
from shortcut_probe.errors import UserError, first_line
from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import upgraded_audit
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.production.drift import Drift
from shortcut_probe.production.forecast import Forecast
from shortcut_probe.report.results import Result
from shortcut_probe.stats import Estimate

FORMAT_VERSION = 1
# The keys of audit.json, and of each of its cues, that may quote the user's rows.
QUOTING_KEYS = ("for_review", "to_label", "slices", "notes", "location", "repair")
QUOTING_CUE_KEYS = ("examples", "mistakes")


@dataclass(frozen=True, repr=False, kw_only=True)
class AuditResult(Result):
    """An audit's findings. The attributes are the keys of audit.json, which the manual explains in full."""

    format_version: int = FORMAT_VERSION
    version: str  # of shortcut-probe
    model: str
    files: dict[str, str]  # the name of each input file, by its role
    outcome: str  # "shortcut", "pass" or "inconclusive"
    verdict: str  # where the fault is, or why none was located
    sentence: str  # the headline
    accuracy: Estimate | None = None
    challenge_accuracy: Estimate | None = None
    cues: list[Reliance] = field(default_factory=list)
    for_review: list[dict[str, Any]] = field(default_factory=list)  # the words that best predict the label
    hard_rows: str | None = None  # the rows on which a fault shows: "challenge" or "cue"
    location: Location | None = None
    cdre: dict[str, Any] | None = None
    repair: HeadRefit | None = None  # what a refitted head achieves
    no_repair_because: str | None = None
    retraining_study: str | None = None  # the name of its file
    notes: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)  # hashes of the model and the files
    skipped: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why a pass could not be trusted
    challenge_failed: bool = False
    classes: list[Rates] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)  # the columns that give the label away
    tested: list[str] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)
    seed: int = 0
    expected: list[str] = field(default_factory=list)  # the user's rulings
    fail_above: float | None = None
    baseline: str | None = None  # the name of its file
    challenge_change: str | None = None  # of a failed challenge set, since the baseline
    forecast: Forecast | None = None  # of the accuracy on --unlabelled
    production_auc: float | None = None  # how well that text can be told from --data
    drift: Drift | None = None  # what has changed in that text, and what it costs
    fall_change: str | None = None  # of the fall in production, since the baseline
    to_label: list[dict[str, Any]] = field(default_factory=list)
    max_error: dict[str, float] = field(default_factory=dict)  # the gate's limits by label, in percent
    role: str | None = None  # "judge" or "scorer"; None for a classifier
    preferences: Preferences | None = None  # a judge's or a scorer's figures, and what remedies gain
    # The rest is not stored in audit.json.
    _doubt_kinds: tuple[DoubtKind, ...] = field(default=(), compare=False)  # one for each of `doubts`
    # What writes each further file, by its name. The repaired model stays in memory until it is saved.
    _writers: dict[str, Callable[[Path], Any]] = field(default_factory=dict, compare=False)
    _home: Path | None = field(default=None, compare=False)  # the folder that it was loaded from
    _file: Path | None = field(default=None, compare=False)  # the file that it was loaded from

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "AuditResult":
        """Open an audit's folder, or its audit.json."""
        file = Path(path) / RESULT if Path(path).is_dir() else Path(path)
        try:
            values = read_json(file)
            if values["format_version"] > FORMAT_VERSION:
                raise ValueError("a later release wrote it")
            if values.get("unfinished"):
                raise ValueError("it was interrupted")
            result = TypeAdapter(cls).validate_python(upgraded_audit(values))
            return replace(result, _home=file.parent.resolve(), _file=file.resolve())
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{file} is not a finished audit ({first_line(error)}). Run the audit again."
            ) from None

    @property
    def loaded_from(self) -> Path | None:
        """Return the folder that the audit was loaded from, or None if it was just run."""
        return self._home

    @property
    def baseline_name(self) -> str:
        """Return what a later audit calls this one if it is the baseline: its file, if it was loaded."""
        return str(self._file or "an earlier audit")

    @property
    def shortcuts(self) -> list[Reliance]:
        """Return the cues that make the outcome `shortcut`."""
        return [cue for cue in self.cues if cue.is_shortcut] if self.outcome == SHORTCUT else []

    @property
    def questions(self) -> list[Reliance]:
        """Return the cues that keep the audit inconclusive until the user accepts or names each of them."""
        return [cue for cue in self.cues if cue.is_question]

    @property
    def other_doubts(self) -> list[str]:
        """Return the doubts that are not questions about a cue.

        A loaded audit does not know its doubts' kinds, so to be safe it returns all of them.
        """
        pairs = zip_longest(self.doubts, self._doubt_kinds)
        return [doubt for doubt, kind in pairs if doubt and kind is not DoubtKind.QUESTION]

    @property
    def fall(self) -> Estimate | None:
        """Return the points by which accuracy is lower in production, or None if there is no forecast."""
        return fall_in_production(self.accuracy, self.forecast)

    @property
    def surely_falls(self) -> bool:
        """Return whether accuracy surely falls by a notable amount in production, whatever the limit is."""
        return surely_falls(self.fall)

    @property
    def classes_over_limit(self) -> dict[str, Estimate]:
        """Return the error rate of each class for which it is surely over the limit in `max_error`."""
        return classes_over_limit(self.classes, self.max_error)

    @property
    def can_be_repaired(self) -> bool:
        """Return whether `repair` takes this kind of model and data: a classifier, with several classes."""
        return not self.role and len(self.classes) != 1

    @property
    def quotes_rows(self) -> bool:
        """Return whether the report and audit.json hold any of the user's texts."""
        has_examples = any(cue.examples or cue.mistakes for cue in self.cues)
        return bool(has_examples or self.for_review or self.to_label)

    def failing(self, fail_above: float | None = None) -> list[Reliance]:
        """Return the shortcuts whose gap is surely over the limit, or whose link has broken in production.

        Those that the baseline had do not fail. By default, the limit is the one that the audit was given.
        """
        return failing_cues(self._with_limit(fail_above))

    def exit_code(self, fail_above: float | None = None) -> int:
        """Return 1 for a failing shortcut, class, challenge set or fall, 3 for doubts, and else 0.

        By default, the limit is the one that the audit was given.
        """
        return exit_code(self._with_limit(fail_above))

    def _with_limit(self, fail_above: float | None) -> "AuditResult":
        return self if fail_above is None else replace(self, fail_above=fail_above)

    @property
    def gate(self) -> int | None:
        """Return the exit code if the audit was given a limit or a baseline, and otherwise None."""
        return None if self.fail_above is None else self.exit_code()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the audit's files in place of an earlier audit's, but keep any that the user has edited."""
        out = OutputFolder(folder)
        out.require_apart(NEVER_INPUTS, filter(None, [self.model, *self.files.values(), self.baseline]))
        texts = {
            RULINGS: rulings_file(self.cues, self.expected),
            SUMMARY: summary(self),
            BASELINE: json.dumps(self._without_rows(), indent=1) + "\n",
        }
        if self.to_label:
            texts[TO_LABEL] = to_label_csv(self.to_label)
        # In the folder that the audit was loaded from, its repaired model and its study are there already.
        is_home = self._home == out.path.resolve()
        replaced = (*texts, REPORT, RESULT) if is_home else ALL_FILES
        with out.replacing(*replaced) as staged:
            self.write_findings(staged)
            # An earlier summary may say "Passed", so it never stays, even if the user has changed it.
            if not out.is_free(SUMMARY) and is_a_summary(out.path / SUMMARY):
                out.set_aside(SUMMARY)
            for name in filter(out.is_free, texts):
                (staged / name).write_text(texts[name], encoding="utf-8")
            if self._home and not is_home:
                is_produced = {REPAIRED: self.repair, RETRAIN: self.retraining_study}
                OutputFolder(self._home).copy_to(staged, *filter(is_produced.get, is_produced))

    def write_findings(self, folder: Path) -> None:
        """Write audit.json, the report, and any repaired model and study, over whatever is there."""
        write_json(folder / RESULT, self.to_dict())
        (folder / REPORT).write_text(render_page(self, is_whole_page=True), encoding="utf-8")
        for name, write in self._writers.items():
            if name != RETRAIN or self.retraining_study:
                write(folder / name)

    def _without_rows(self) -> dict[str, Any]:
        """Return as much of audit.json as a baseline needs. It quotes no rows, so it is safe to commit."""
        values = {key: value for key, value in self.to_dict().items() if key not in QUOTING_KEYS}
        values["cues"] = [
            {key: value for key, value in cue.items() if key not in QUOTING_CUE_KEYS}
            for cue in values["cues"]
        ]
        return values

    def _repr_html_(self) -> str:
        return render_page(self, is_whole_page=False)

    def __repr__(self) -> str:
        return terminal_text(self)
