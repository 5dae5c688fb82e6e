"""Trying many cues on a few rows, to choose those that are worth measuring on many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import log_softmax

from shortcut_probe.auditing import rulings
from shortcut_probe.auditing.editing import Forms, affordable, both_forms, with_room
from shortcut_probe.auditing.inputs import texts_in
from shortcut_probe.auditing.rulings import EXPECTED, FOR_REVIEW, LEARNED
from shortcut_probe.auditing.suspects import Judge, Suspect
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.pools import Swap
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairs.scored import Scored

SCREEN_ROWS, ROWS_A_CUE, ROWS_A_TERM, TERMS_A_KIND = 64, 16, 6, 28
SCREENED = {LEARNED: 24, FOR_REVIEW: 16, EXPECTED: 10}
MEASURED = {LEARNED: 8, FOR_REVIEW: 3, EXPECTED: 3}
UNEDITED, MEASURED_PROBES = 6, 3
FORM_PROBES = ("upper", "capital", "closing:.", "closing:!")
LEAST_EFFECT, MOST_EFFECT = 0.3, 8.0  # in log odds


@dataclass
class Screen:
    judge: Judge
    data: Scored
    model: CachedPredictor
    calls: float  # that it may spend

    def __post_init__(self) -> None:
        self.rows = min(SCREEN_ROWS, len(self.data.rows) // 5)
        self.tried: list[str] = []  # the names of the cues
        self.terms: dict[str, int] = {}  # how many of each kind were swapped
        self._limit = self.model.used + self.calls

    def survivors(self, suspects: Sequence[Suspect]) -> list[Suspect]:
        kept = [suspect for suspect in suspects if suspect.ruling == rulings.NAMED]
        found = [suspect for suspect in suspects if suspect not in kept]
        kept += [suspect for suspect in found if not isinstance(suspect.cue, EditableCue)][:UNEDITED]
        for status, count in MEASURED.items():
            rivals = [s for s in found if isinstance(s.cue, EditableCue) and s.ruling.status == status]
            rivals = sorted(rivals, key=lambda suspect: suspect.ruling != rulings.RULED)[: SCREENED[status]]
            if len(rivals) > count:
                effects = [self._effect(suspect) for suspect in rivals]
                rivals = [
                    self._after_screening(rivals[n]) for n in np.argsort(-np.array(effects), kind="stable")
                ]
            kept += rivals[:count]
        return kept

    def probes(self, known: Sequence[Suspect]) -> list[Suspect]:
        """Edits that keep the meaning, and so need no training rows: of case, of punctuation, and swaps."""
        found = sorted([*self._forms(known), *self._swaps(known)], key=lambda entry: -entry[0])
        strong = [suspect for effect, suspect in found if effect > LEAST_EFFECT][:MEASURED_PROBES]
        return [*map(self._after_screening, strong or [suspect for _, suspect in found[:1]])]

    def _after_screening(self, suspect: Suspect) -> Suspect:
        return replace(suspect, first_fresh_row=max(self.rows, suspect.first_fresh_row))

    def _effect(self, suspect: Suspect) -> float:
        assert isinstance(suspect.cue, EditableCue)
        columns = allowed_answers([str(suspect.label)], self.model.predictor.labels)[0]
        rows = self.data.rows[
            np.argsort(columns[self.data.predicted[: self.rows]], kind="stable")[:ROWS_A_CUE]
        ]
        change = self._change(suspect.name, both_forms(suspect.cue, rows, self.model.predictor))
        return -np.inf if change is None else float(change[columns].max() - change[~columns].mean())

    def _change(self, name: str, forms: Forms) -> np.ndarray | None:
        """[labels]: how far the cue moves each label's log probability, on average."""
        if (logits := self._logits([forms.present, forms.absent])) is None:
            return None
        self.tried.append(name)
        return (logits[0] - logits[1]).mean(0)

    def _logits(self, tables: Sequence[pl.DataFrame]) -> np.ndarray | None:
        """[tables, rows, labels], for as many of the rows as can be afforded."""
        spare = self._limit - self.model.used
        if not (
            rows := affordable(
                self.model, lambda n: [table.head(n) for table in tables], len(tables[0]), spare
            )
        ):
            return None
        logits = self.model.predict(
            [text for table in tables for text in texts_in(table.head(rows))], "Screening"
        ).logits
        return log_softmax(logits, 1).clip(-MOST_EFFECT).reshape(len(tables), rows, -1)

    def _forms(self, known: Sequence[Suspect]) -> Iterator[tuple[float, Suspect]]:
        has_train, has_pairs = (
            "train" in self.judge.inputs.files,
            len(self.judge.inputs.train.text_columns) > 1,
        )
        for cue in (parse_cue(spec, has_pairs) for spec in FORM_PROBES):
            assert isinstance(cue, EditableCue)
            if any(s.cue.value == cue.value or s.cue.type == cue.type == "case" for s in known):
                continue
            forms = both_forms(cue, self.data.rows.head(min(self.rows, ROWS_A_CUE)), self.model.predictor)
            if (change := self._change(cue.name(self.judge.inputs.train.text_columns), forms)) is not None:
                ruling = rulings.UNFAMILIAR if has_train or cue.type != "case" else rulings.FORM
                yield float(np.ptp(change)), self.judge.suspect(cue, self._label(change), ruling)

    def _swaps(self, known: Sequence[Suspect]) -> Iterator[tuple[float, Suspect]]:
        field = "text_pair" if len(self.judge.inputs.train.text_columns) > 1 else "text"
        # An edit shows best where the model is least sure.
        certainty = log_softmax(self.data.predictions.logits[: self.rows], 1).max(1)
        unsure = self.data.rows[np.argsort(certainty, kind="stable")[:ROWS_A_TERM]]
        for kind, spellings in self.judge.kinds.items():
            terms = list(spellings)[:TERMS_A_KIND]
            swap = Swap(f"{terms[0]}/{terms[1]}", field=field, title=kind, spellings=spellings)
            rows = with_room(swap, unsure, self.model.predictor)
            edited = [swap.edited(rows, partial(swap.filled, terms=[term])) for term in terms]
            if (logits := self._logits(edited)) is None:
                continue
            self.terms[kind] = len(terms)
            scores = (logits - logits.mean(2, keepdims=True)).mean(1)  # [terms, labels]
            label = self._label(scores.max(0) - np.median(scores, 0))
            score = scores[:, allowed_answers([label], self.model.predictor.labels)[0]].max(1)
            order, most = np.argsort(-score, kind="stable"), max(1, min(4, len(terms) // 3))
            high = [terms[n] for n in order[:most] if score[n] >= score.max() - 0.4 * np.ptp(score)]
            swap = replace(swap, value=f"{','.join(high)}/{','.join(terms[n] for n in order[-most:])}")
            if not any(
                {*high} & {*s.cue.terms}
                for s in known
                if s.ruling.status == LEARNED or s.ruling == rulings.RULED
            ):
                yield 2 * float(np.ptp(score)), self.judge.suspect(swap, label)

    def _label(self, change: np.ndarray) -> str:
        """Of the data's labels, the one that gains most."""
        names = self.data.rows["label"].unique().sort().to_list()
        return str(
            names[
                np.where(allowed_answers(names, self.model.predictor.labels), change, -np.inf).max(1).argmax()
            ]
        )
