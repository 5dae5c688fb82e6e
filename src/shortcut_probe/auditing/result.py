"""What an audit found, and its files."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shortcut_probe.auditing.accuracy import Rates, Slice
from shortcut_probe.auditing.doubts import questions
from shortcut_probe.auditing.folder import (
    BASELINE,
    NAMES,
    NO_INPUTS,
    REPAIRED,
    REPORT,
    RESULT,
    RETRAIN,
    RULINGS,
    SUMMARY,
    TO_LABEL,
)
from shortcut_probe.auditing.location import Location
from shortcut_probe.auditing.new_head import Repair
from shortcut_probe.auditing.page import render
from shortcut_probe.auditing.policy import FOR_REVIEW, NO_RELIANCE, POLICY
from shortcut_probe.auditing.reliance import KNOWN, Reliance
from shortcut_probe.auditing.rulings import rulings_file
from shortcut_probe.auditing.summary import is_a_summary, summary
from shortcut_probe.auditing.to_label import to_label_file
from shortcut_probe.discovery.scan.run import leak_warning
from shortcut_probe.errors import UserError, first_line
from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import upgraded_audit
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.production.forecast import Forecast
from shortcut_probe.report.results import Result, printable
from shortcut_probe.stats import Estimate, combined

FORMAT_VERSION = 1
SHORTCUT, PASS, INCONCLUSIVE = "shortcut", "pass", "inconclusive"
# The keys of audit.json, and of each of its cues, that may quote the user's rows.
QUOTING_KEYS = ("for_review", "to_label", "slices", "notes", "location", "repair")
QUOTING_CUE_KEYS = ("examples", "mistakes")


@dataclass(frozen=True, repr=False, kw_only=True)
class AuditResult(Result):
    """The attributes are the keys of audit.json, which docs/audit-reference.md explains."""

    format_version: int = FORMAT_VERSION
    version: str
    model: str
    files: dict[str, str]
    outcome: str
    verdict: str
    sentence: str
    accuracy: Estimate | None = None
    challenge_accuracy: Estimate | None = None
    cues: list[Reliance] = field(default_factory=list)
    for_review: list[dict[str, Any]] = field(default_factory=list)
    hard_rows: str | None = None
    location: Location | None = None
    cdre: dict[str, Any] | None = None
    repair: Repair | None = None
    no_repair_because: str | None = None
    retraining_study: str | None = None
    notes: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the model and the files
    skipped: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    challenge_failed: bool = False
    classes: list[Rates] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    tested: list[str] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)
    seed: int = 0
    expected: list[str] = field(default_factory=list)
    fail_above: float | None = None
    baseline: str | None = None
    challenge_change: str | None = None  # of a failed challenge set, since the baseline
    forecast: Forecast | None = None  # of the accuracy on --unlabelled
    production_auc: float | None = None  # how well that text can be told from --data
    fall_change: str | None = None  # of the fall in production, since the baseline
    to_label: list[dict[str, Any]] = field(default_factory=list)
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
    def shortcuts(self) -> list[Reliance]:
        """The cues that make the outcome `shortcut`."""
        return [cue for cue in self.cues if cue.is_shortcut] if self.outcome == SHORTCUT else []

    @property
    def costly(self) -> list[Reliance]:
        """The cues for review that accuracy rests on."""
        return [cue for cue in self.cues if cue.status == FOR_REVIEW and POLICY.is_notable(cue.cost)]

    @property
    def questions(self) -> list[Reliance]:
        """The costly cues that make the audit inconclusive, until each has a ruling."""
        return [cue for cue in self.cues if cue.is_question]

    @property
    def other_doubts(self) -> list[str]:
        """The doubts that no ruling answers."""
        asked = {*questions(self.cues)}
        return [doubt for doubt in self.doubts if doubt not in asked]

    @property
    def falls_in_production(self) -> bool:
        return bool(
            self.forecast and self.accuracy and self.forecast.value < self.accuracy.low - POLICY.notable
        )

    @property
    def fall(self) -> Estimate | None:
        """The points by which accuracy is lower in production than on the labelled rows."""
        return fall_between(self.accuracy, self.forecast)

    @property
    def surely_falls(self) -> bool:
        """Whether accuracy surely falls by over 5 points in production, whatever the gate allows."""
        return self.fall is not None and self.fall.low > POLICY.notable

    @property
    def quotes_rows(self) -> bool:
        return bool(self.for_review or self.to_label) or any(
            cue.examples or cue.mistakes for cue in self.cues
        )

    def failing(self, fail_above: float | None = None) -> list[Reliance]:
        """The shortcuts whose gap is surely above `fail_above`, or whose link has broken in production.

        Those that the baseline has do not fail.
        """
        limit = (self.fail_above or 0) if fail_above is None else fail_above
        return [
            cue
            for cue in self.shortcuts
            if (cue.sure_gap > limit or cue.breaks_in_production) and cue.change != KNOWN
        ]

    def fails_in_production(self, fail_above: float | None = None) -> bool:
        """Whether accuracy surely falls in production by over the limit, and did not in the baseline."""
        limit = self.fail_above if fail_above is None else fail_above
        limit = POLICY.notable if limit is None else limit
        return self.fall is not None and self.fall.low > limit and self.fall_change != KNOWN

    def exit_code(self, fail_above: float | None = None) -> int:
        """1 for a failing shortcut, challenge set or fall in production, 3 for doubts, and else 0."""
        fails_challenge = self.challenge_failed and self.challenge_change != KNOWN
        if self.failing(fail_above) or fails_challenge or self.fails_in_production(fail_above):
            return 1
        return 3 if self.doubts else 0

    @property
    def gate(self) -> int | None:
        """The exit code, if the audit was given a limit or a baseline."""
        return None if self.fail_above is None else self.exit_code()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the audit's files, in place of an earlier audit's."""
        out = OutputFolder(folder)
        out.require_apart(NO_INPUTS, [self.model, *self.files.values(), *filter(None, [self.baseline])])
        is_home = self._home == out.path.resolve()  # then its other files are there already
        doubts = [doubt for doubt in self.doubts if doubt not in self.sentence]
        texts = {
            RULINGS: rulings_file(self.cues, self.expected),
            SUMMARY: summary(self.sentence, doubts, self.cues),
            BASELINE: json.dumps(self._without_rows(), indent=1) + "\n",
        }
        texts |= {TO_LABEL: to_label_file(self.to_label)} if self.to_label else {}
        with out.replacing(*((*texts, REPORT, RESULT) if is_home else NAMES)) as staged:
            self._write(staged)
            # An earlier summary may say "Passed", so it never stays, even if the user has changed it.
            if not out.is_free(SUMMARY) and is_a_summary(out.path / SUMMARY):
                out.set_aside(SUMMARY)
            for name in filter(out.is_free, texts):
                (staged / name).write_text(texts[name], encoding="utf-8")
            if self._home and not is_home:
                made = {REPAIRED: self.repair, RETRAIN: self.retraining_study}
                OutputFolder(self._home).copy_to(staged, *filter(made.get, made))

    def _without_rows(self) -> dict[str, Any]:
        """Return as much of audit.json as a baseline needs, which is safe to commit."""
        values = {key: value for key, value in self.to_dict().items() if key not in QUOTING_KEYS}
        values["cues"] = [
            {key: value for key, value in cue.items() if key not in QUOTING_CUE_KEYS}
            for cue in values["cues"]
        ]
        return values

    def _write(self, folder: Path) -> None:
        write_json(folder / RESULT, self.to_dict())
        (folder / REPORT).write_text(self._page(is_whole_page=True), encoding="utf-8")
        for name, write in self._writers.items():
            if name != RETRAIN or self.retraining_study:
                write(folder / name)

    def _page(self, is_whole_page: bool) -> str:
        is_clear = self.outcome == PASS and not self.costly and not self.falls_in_production
        has_failed = (self.outcome == SHORTCUT or self.fails_in_production()) and self.gate in (None, 1)
        extra = {
            "quotes_rows": self.quotes_rows,
            "flags": [cue.flag for cue in self.cues],
            "tone": "" if has_failed else "clear" if is_clear else "unsure",
        }
        return render(self.to_dict() | extra, is_whole_page)

    def _repr_html_(self) -> str:
        return self._page(is_whole_page=False)

    def __repr__(self) -> str:
        lines = [self.sentence, *([leak_warning(self.leaks)] if self.leaks else [])]
        for cue in self.cues:
            if cue.status != NO_RELIANCE:
                cost = f", cost {cue.cost.value:z.1f}" if cue.cost else ""
                gap = (
                    cue.gap
                    and f", gap {cue.gap.value:z.1f} points ({cue.gap.low:z.1f} to {cue.gap.high:z.1f})"
                )
                change = f" ({cue.change})" if cue.change and cue.is_shortcut else ""
                lines.append(f"  {cue.name}: {cue.status}{change}{cost}{gap or ''}")
                lines.append(f"      Points at {cue.label}. {cue.reason}")
                if cue.is_question or cue in self.costly:
                    lines += [f"      Its id: {cue.id}", f"      To name it: {cue.flag}"]
        if calm := [cue.name for cue in self.cues if cue.status == NO_RELIANCE]:
            lines.append(f"  No clear reliance on {len(calm)} more, which the report lists.")
        lines += [doubt for doubt in self.doubts if doubt not in self.sentence]
        if self.outcome == PASS:
            lines += [f"Tested: {' '.join(self.tested)}", f"Not tested: {' '.join(self.not_tested)}"]
        elif self.accuracy:
            lines.append(f"Accuracy: {self.accuracy.value:.1f}% of {self.accuracy.rows:,} rows.")
        if self.forecast:
            lines.append(f"Forecast: {self.forecast.value:.1f}% of --unlabelled. {self.forecast.assumes}")
        if self.slices:
            worst = min(self.slices, key=lambda part: part.accuracy.high)
            lines.append(
                f"Weakest slice: {worst.by} '{worst.value}', {worst.accuracy.value:.1f}% of "
                f"{worst.accuracy.rows:,} rows."
            )
        if repair := self.repair:
            before, after = repair.before, repair.after
            lines.append(
                f"A new head {'is enough' if repair.is_enough else 'does not help enough'}: worst group "
                f"{before.worst_group.value:.1f}% -> {after.worst_group.value:.1f}%, in-distribution "
                f"examples {before.ordinary.value:.1f}% -> {after.ordinary.value:.1f}%."
            )
            lines += [f"It still follows another shortcut ({name})." for name in repair.remaining]
        elif self.no_repair_because and not self.skipped:
            lines.append(f"No repair was made. {self.no_repair_because}")
        return "\n".join(map(printable, [*lines, *self.skipped]))


def fall_between(accuracy: Estimate | None, forecast: Forecast | None) -> Estimate | None:
    return combined([accuracy, forecast], [1, -1]) if accuracy and forecast else None
