"""What the findings add up to, in words that promise no more than was tested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shortcut_probe.auditing import rulings
from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.reliance import TOO_FEW, Measurement
from shortcut_probe.auditing.rulings import FOR_REVIEW, LEARNED, NOTABLE
from shortcut_probe.auditing.screening import Screen
from shortcut_probe.stats import MIN_GROUP, Estimate

SHORTCUT, PASS, INCONCLUSIVE = "shortcut", "pass", "inconclusive"
MIN_ROWS, COMMON = 4 * MIN_GROUP, 0.05
PLACES = {
    "the head": "the fault is in the head alone, since the encoder's states still hold the right answer",
    "the encoder": "the fault is in the encoder, since a fresh head on its states does little better",
    "both": "the fault is in both the head and the encoder, since a fresh head fixes only part of it",
    "undecided": "these rows do not settle whether the fault is in the head or the encoder",
    "not located": "where the fault lies cannot be shown",
    "too few rows": "there are too few rows to tell where the fault lies",
}


@dataclass(frozen=True)
class Findings:
    measured: Sequence[Measurement]  # shortcuts first, and the largest of those
    rows: int
    accuracy: Estimate
    fall: tuple[Estimate, Estimate] | None  # from the data to a challenge set that the model failed
    doubt_about_labels: str | None
    is_capped: bool  # --max-calls left too little
    has_train: bool

    @property
    def shortcuts(self) -> list[Measurement]:
        found = [entry for entry in self.measured if entry.reliance.sure_gap > NOTABLE]
        if self.doubt_about_labels and "swapped" in self.doubt_about_labels:
            # With swapped labels every cue seems to mislead. Only the training rows can show that one does.
            return [
                e
                for e in found
                if self.has_train and e.suspect.predicts_label and e.reliance.status == LEARNED
            ]
        return found

    @property
    def lacks_rows(self) -> bool:
        return any(self._lacks())

    @property
    def doubts(self) -> list[str]:
        """Why a pass could not be trusted."""
        doubts = [*filter(None, [self.doubt_about_labels]), *self._lacks()]
        if not any(entry.reliance.gap for entry in self.measured):
            doubts.append("No cue could be measured. Name one with --cue, or give more rows.")
        return doubts + ["--max-calls left too few answers to finish. Raise it."] * self.is_capped

    @property
    def outcome(self) -> str:
        return SHORTCUT if self.shortcuts or self.fall else INCONCLUSIVE if self.doubts else PASS

    def sentence(self, place: str | None) -> str:
        if self.outcome == INCONCLUSIVE:
            return f"The audit is inconclusive. {self.doubts[0]}"
        if self.outcome == PASS:
            count = sum(entry.reliance.status == FOR_REVIEW for entry in self.measured)
            review = f" The model also depends on {count} that you should review." if count else ""
            return (
                f"No reliance on a shortcut was found (cues tested: {len(self.measured)}; accuracy "
                f"{self.accuracy.value:.1f}%).{review}"
            )
        faults = []
        if self.shortcuts and (worst := self.shortcuts[0].reliance).gap:
            more = f" and {len(self.shortcuts) - 1} more" if self.shortcuts[1:] else ""
            faults.append(
                f"leans on a shortcut ({worst.name}; a gap of {abs(worst.gap.value):.0f} points){more}"
            )
        if self.fall:
            faults.append(
                f"falls from {self.fall[0].value:.0f}% to {self.fall[1].value:.0f}% on the challenge rows"
            )
        return f"The model {' and '.join(faults)}{f'; {PLACES[place]}' if place else ''}."

    def _lacks(self) -> Iterator[str]:
        for entry in self.measured:
            suspect, cue = entry.suspect, entry.reliance
            is_common = suspect.cue.type != "column" and (cue.edited or suspect.coverage >= COMMON)
            matters = suspect.ruling == rulings.NAMED or (suspect.ruling.status == LEARNED and is_common)
            if cue.status == TOO_FEW and matters:
                yield f"There are too few rows to test a cue ({cue.name}). {cue.reason}"
        if self.rows < MIN_ROWS:
            yield f"There are too few rows: the audit needs {MIN_ROWS} of --data, and has {self.rows}."


def tested(inputs: Inputs, screen: Screen, suspects: int, measured: Sequence[Measurement]) -> list[str]:
    source = "--train" if "train" in inputs.files else "--data"
    lines = [f"{suspects} cues that predict the label in {source}, or the model's answers, were weighed."]
    lines += [f"{len(screen.tried)} cues were screened on a few rows each."] * bool(screen.tried)
    if screen.terms:
        lines.append(
            f"Swaps were screened among {', '.join(f'{n} {kind}' for kind, n in screen.terms.items())}."
        )
    return [*lines, f"{len(measured)} cues were measured in full."]


def not_tested(inputs: Inputs) -> list[str]:
    lines = ["Cues that neither the files nor the lists of terms hold, topics, and cues in several parts."]
    lines += ["What the training rows taught, since no --train was given."] * ("train" not in inputs.files)
    return lines + ["A challenge set, since none was given."] * (inputs.challenge is None)
