"""A cue to test, with what the labelled rows say about it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.headers import Headers
from shortcut_probe.cues.kinds import OF_PEOPLE, Kinds, is_built_in
from shortcut_probe.cues.pools import Swap
from shortcut_probe.cues.topics import SAMPLE_ROWS, Topic
from shortcut_probe.discovery.clusters import Topics, is_gradual
from shortcut_probe.discovery.links import breaks, correlation, most_enriched, p_value
from shortcut_probe.discovery.scan.run import GROUPS
from shortcut_probe.discovery.stray import explained, stray_score
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.stats import Estimate

SIGNIFICANT, NEAR_NAME = 0.001, 0.4  # a p value, and a cosine
MOSTLY = 0.6  # of a cue's rows
BROKEN, HOLDS, UNSETTLED = "broken", "holds", "unsettled"
FEELING = {*"!? "}  # marks with a meaning of their own, which the word vectors lack


@dataclass(frozen=True)
class Evidence:
    """It comes from the rows and the user, and never from the cue's effect."""

    meaning: str = "unknown"  # or kept, trait, mark, listed (in --terms), topic, column
    is_named: bool = False
    was_shortcut: bool = False  # in the baseline
    predicts_label: bool = False  # in --train or in --data
    correlation: float = 0.0  # with its label, in the training rows
    link_breaks: bool = False  # other rows do not tie it to that label
    names_the_label: bool = False
    is_gradual: bool = False  # a topic that seems to be the label itself
    marks_a_source: bool = False  # that has one label to itself
    stray: float = 0.0  # from 0 to 1
    in_production: str | None = None  # its link to the label is BROKEN, HOLDS or is UNSETTLED
    link_left: Estimate | None = None  # there, in percent of the link in the labelled rows

    @property
    def is_broken(self) -> bool:
        return self.in_production == BROKEN


@dataclass(frozen=True)
class Candidate:
    target: Target  # with no sides, if the rows do not show which label it points at
    label: str  # the chief of its sides, or else the one that the training rows suggest
    kind: str | None  # the list that holds its terms
    evidence: Evidence
    predicts_label_in_train: bool
    has_cue: np.ndarray = field(compare=False)  # a mask of the training rows, or of the first ones
    has_frame: np.ndarray = field(compare=False)  # the same, but for a slot the rows with its phrase
    first_fresh_row: int = 0  # the model's answers on those before it helped to choose this cue

    @property
    def is_from_model(self) -> bool:
        return self.first_fresh_row > 0

    def is_like(self, other: "Candidate") -> bool:
        """They split the rows in much the same way, whichever side each marks."""
        rows = min(len(self.has_cue), len(other.has_cue))
        return abs(correlation(self.has_cue[:rows], other.has_cue[:rows])) > MOSTLY

    def covers(self, other: "Candidate") -> bool:
        """The other is another form of this one, or a part of it."""
        own, theirs = self.target.cue, other.target.cue
        if self.target.id == other.target.id or (not own.terms and own.id(True) == theirs.id(True)):
            return True  # a named cue goes by its spec
        if {own.meaning, theirs.meaning} & {*GROUPS}:
            return theirs.meaning in GROUPS and self.is_like(other)
        if other.evidence.meaning == "trait" and self.target.is_edited:  # as a footer makes its texts long
            is_cause = self.evidence.correlation >= other.evidence.correlation  # else it is a part of it
            return is_cause and self.is_like(other)
        shared = np.sum(self.has_frame & other.has_cue)
        return bool(_tokens(own) & _tokens(theirs)) and (shared >= MOSTLY * other.has_cue.sum())


@dataclass(frozen=True)
class Corpora:
    train: Corpus
    data: pl.DataFrame
    text_columns: Sequence[str]
    kinds: Kinds

    @cached_property
    def topics(self) -> Topics:
        return Topics(self.train)

    def candidate(self, cue: Cue, label: str | None = None, is_named: bool = False) -> Candidate:
        cue = self.topics.named(cue) if isinstance(cue, Topic) and not cue.plane else cue
        rows, has_pairs, kind = (
            self.train.rows[: cue.most_rows],
            len(self.text_columns) > 1,
            self._kind_of(cue),
        )
        in_data, in_train = cue.detect(self.data), cue.detect(rows)
        chief = label or most_enriched(in_train, rows["label"])
        sides = self._sides(cue, in_train, chief)
        links = [
            (has, table["label"].is_in(sides).to_numpy())
            for has, table in ((in_train, rows), (in_data, self.data))
        ]
        predicts = [p_value(*link) * len(self.train.label_names) < SIGNIFICANT for link in links]
        cue = self._as_written(cue, kind, in_train)
        spec, sides = cue.spec(has_pairs), sides if label or predicts[0] else ()
        evidence = Evidence(
            meaning=self._meaning(cue, kind),
            is_named=is_named,
            predicts_label=any(predicts),
            correlation=round(correlation(*links[0]), 3),
            link_breaks=predicts[0] and breaks(*links),
            is_gradual=isinstance(cue, Topic) and is_gradual(cue.degree(rows), links[0][1]),
        )
        if cue.terms and cue.meaning == "unknown" and not is_named and chief in self.train.label_names:
            evidence = self._with_meaning(evidence, cue, in_train, chief, predicts[0])
        by_spec = is_named and not isinstance(cue, Topic)  # whose spec is too long for that
        target = Target(cue, spec if by_spec else cue.id(has_pairs), cue.name(self.text_columns), spec, sides)
        has_frame = in_train if cue.vocabulary == cue.terms else cue.in_scope(rows)
        return Candidate(target, chief, kind, evidence, predicts[0], in_train, has_frame)

    def _with_meaning(
        self, evidence: Evidence, cue: Cue, has: np.ndarray, label: str, predicts: bool
    ) -> Evidence:
        number = self.train.label_names.index(label)
        explanation = explained(self.train, cue, number)
        can_stray = predicts and not {*cue.value} <= FEELING
        stray = stray_score(self.train, cue, has, number, explanation) if can_stray else 0
        return replace(evidence, names_the_label=explanation.name > NEAR_NAME, stray=round(stray, 3))

    def _kind_of(self, cue: Cue) -> str | None:
        """The list that holds all of its terms."""
        terms = {*cue.terms} if cue.can_be_listed else set()
        return next((kind for kind, listed in self.kinds.items() if terms and terms <= {*listed}), None)

    def _as_written(self, cue: Cue, kind: str | None, in_train: np.ndarray) -> Cue:
        cue = cue.titled(kind, self.kinds[kind]) if kind else cue
        if isinstance(cue, Swap):
            return cue.as_in(self.train.rows if in_train.any() else self.data)
        if isinstance(cue, Headers):
            return cue.as_in(self.train.rows.head(SAMPLE_ROWS))
        if isinstance(cue, EditableCue):
            return cue.as_in(self.train.rows.filter(in_train) if in_train.any() else self.data)
        return cue

    def _sides(self, cue: Cue, in_train: np.ndarray, chief: str) -> tuple[str, ...]:
        if not cue.is_broad:
            return (chief,)
        shares = (
            self.train.rows.head(len(in_train))
            .with_columns(has=in_train)
            .group_by("label")
            .agg(pl.mean("has"))
        )
        return tuple(sorted(shares.filter(pl.col("has") > in_train.mean())["label"])) or (chief,)

    def _meaning(self, cue: Cue, kind: str | None) -> str:
        if kind and not is_built_in(kind, self.kinds):
            return "listed"
        if kind in OF_PEOPLE:  # a place or a day may be what a text is about
            return "kept"
        signs = "".join(cue.terms).replace(" ", "")
        return "mark" if signs and all(unicodedata.category(s)[0] == "P" for s in signs) else cue.meaning


def _tokens(cue: Cue) -> set[str]:
    return {token for term in cue.vocabulary for token in term.split()}
