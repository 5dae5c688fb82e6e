"""A candidate is a cue to measure, together with what the labelled rows say about it.

`Corpora.candidate` gathers that evidence. The audit's policy later turns it into a status.

A cue's *link* is its association with a label. Its *sides* are the labels that it points at, of which most
cues have one. Its *terms* are the words or phrases that it consists of. A *list* holds terms that can stand
for one another, such as names, and is either built in or given by --terms.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.kinds.headers import Headers
from shortcut_probe.cues.kinds.swaps import Swap
from shortcut_probe.cues.kinds.topics import SAMPLE_ROWS, Topic
from shortcut_probe.cues.term_lists import LISTS_OF_PEOPLE, TermLists, is_built_in
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.discovery.clusters import Topics, is_gradual
from shortcut_probe.discovery.links import Link, correlation, link_breaks, most_enriched, p_value
from shortcut_probe.discovery.stray import explain_by_meaning, stray_score
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.stats import Estimate

SIGNIFICANT_P = 0.001
NAME_SIMILARITY = 0.4  # above this cosine, a cue is close in meaning to its label's name
ALIKE_CORRELATION = 0.6  # above this, two cues split the rows in much the same way
COVERED_SHARE = 0.6  # of a cue's rows must have another cue, for that one to cover it
EXPRESSIVE_MARKS = set("!? ")  # these have a meaning of their own, which the word vectors do not hold

# What becomes of a cue's link in text from production.
BROKEN = "broken"
HOLDS = "holds"
UNSETTLED = "unsettled"


@dataclass(frozen=True)
class Evidence:
    """What is known about whether a cue should decide the label. The fields are keys of an audit's JSON.

    It comes from the rows and from the user, and never from the cue's measured effect on the model.
    """

    # What the cue has to do with a text's meaning. It is one of:
    #   "kept"     the meaning is the same with and without it, as for letter case or a person's name
    #   "trait"    it is a property of the whole text, such as its length
    #   "mark"     it is punctuation
    #   "listed"   it is in a list that the user gave in --terms
    #   "style", "topic" or "column"
    #   "unknown"  it may change the meaning, as most words do
    meaning: str = "unknown"
    is_named: bool = False  # the user asked for the cue by --cue
    was_shortcut: bool = False  # the baseline audit called it a shortcut
    predicts_label: bool = False  # its link is significant in --train or in --data
    correlation: float = 0.0  # with its label in the training rows, from -1 to 1
    link_breaks: bool = False  # it predicts the training labels or the model's answers, but not --data's
    names_the_label: bool = False  # it is close in meaning to the name of its label
    is_gradual: bool = False  # it is a topic that seems to be only a rough view of the label itself
    marks_a_source: bool = False  # it is one of several marks of a source that has one label to itself
    is_trigger: bool = False  # written into a harmless text, it draws the model to another answer
    stray: float = 0.0  # from 0 to 1; high if nothing in the texts explains its link
    in_production: str | None = None  # BROKEN, HOLDS or UNSETTLED; None if the link was not tested there
    link_left: Estimate | None = None  # the link in production, in percent of that in the labelled rows

    @property
    def is_broken(self) -> bool:
        """Return whether the cue has lost its link to the label in production."""
        return self.in_production == BROKEN


@dataclass(frozen=True)
class Candidate:
    """A cue that an audit may measure, with its evidence and the training rows that have it."""

    target: Target  # it has no sides if the rows do not show which label the cue points at
    label: str  # the label that it was found for, or else the one that it correlates with best
    kind: str | None  # the name of the list that holds all of its terms, if there is one
    evidence: Evidence
    predicts_label_in_train: bool
    # A mask of the training rows with the cue. For a cue that is slow to detect, it covers only the first.
    has_cue: np.ndarray = field(compare=False)
    # The same, but with the rows that hold an alternative to the cue: another filler of a slot, or a synonym.
    has_frame: np.ndarray = field(compare=False)
    # The model's answers on the rows of --data before this one helped to choose the cue, so measuring it on
    # them would overstate its effect.
    first_fresh_row: int = 0

    @property
    def is_from_model(self) -> bool:
        """Return whether the cue was found in the model's answers, rather than in the labels."""
        return self.first_fresh_row > 0

    def is_like(self, other: "Candidate") -> bool:
        """Return whether two cues split the training rows in much the same way, whichever side each marks."""
        rows = min(len(self.has_cue), len(other.has_cue))
        return abs(correlation(self.has_cue[:rows], other.has_cue[:rows])) > ALIKE_CORRELATION

    def covers(self, other: "Candidate") -> bool:
        """Return whether `other` is another form of this cue or a part of it, and so need not be reported."""
        cue = self.target.cue
        other_cue = other.target.cue
        if self.target.id == other.target.id:
            return True
        # The target of a cue that the user named has its spec as its id, so compare the cues' own ids too.
        if not cue.terms and cue.id(True) == other_cue.id(True):
            return True
        if other_cue.is_group:
            return self.is_like(other)
        if cue.is_group:
            return False
        if other.evidence.meaning in ("trait", "style") and self.target.is_edited:
            # A cue can cause a trait, as a footer makes its texts long. But if the trait is closer to the
            # label, then the cue is only a part of it.
            return self.evidence.correlation >= other.evidence.correlation and self.is_like(other)
        shared_rows = np.sum(self.has_frame & other.has_cue)
        shares_a_token = not _tokens(cue).isdisjoint(_tokens(other_cue))
        return shares_a_token and shared_rows >= COVERED_SHARE * other.has_cue.sum()


@dataclass(frozen=True)
class Corpora:
    """The labelled rows in which cues are found, and from which their evidence is gathered."""

    train: Corpus  # a shuffled sample of the training rows
    data: pl.DataFrame  # the rows of --data
    text_columns: Sequence[str]  # as the user's file names them; there are two for pairs of texts
    kinds: TermLists  # the lists of terms, by name

    @cached_property
    def topics(self) -> Topics:
        """Return the topics of the training rows, which the finders and named topics share."""
        return Topics(self.train)

    @property
    def has_pairs(self) -> bool:
        return len(self.text_columns) > 1

    def candidate(self, cue: Cue, label: str | None = None, is_named: bool = False) -> Candidate:
        """Gather the evidence on a cue, and return it as a candidate.

        `label` is the one that the cue points at. If it is None, the training rows choose one, and the target
        gets sides only if the link is significant there. `is_named` says that the user asked for the cue.
        """
        if isinstance(cue, Topic) and not cue.plane:
            cue = self.topics.resolve(cue)
        in_data = cue.detect(self.data)  # first, so that an error about a column lists those of --data
        train_rows = self.train.rows[: cue.most_rows]
        has_cue = cue.detect(train_rows)
        main_label = label or most_enriched(has_cue, train_rows["label"])
        sides = _labels_leaning_to(has_cue, train_rows) if cue.is_broad else ()
        sides = sides or (main_label,)
        is_side = train_rows["label"].is_in(sides).to_numpy()
        train_link = (has_cue, is_side)
        data_link = (in_data, self.data["label"].is_in(sides).to_numpy())
        predicts_in_train = self._is_significant(train_link)

        kind = self._list_holding(cue)
        if kind:
            cue = cue.with_term_list(kind, self.kinds[kind])
        cue = self._with_spellings(cue, has_cue)
        evidence = Evidence(
            meaning=self._meaning(cue, kind),
            is_named=is_named,
            predicts_label=predicts_in_train or self._is_significant(data_link),
            correlation=round(correlation(has_cue, is_side), 3),
            link_breaks=predicts_in_train and link_breaks(train_link, data_link),
            is_gradual=cue.is_topic and is_gradual(cue.degree(train_rows), is_side),
        )
        # Word vectors give further evidence on words whose role the user has not stated.
        if cue.terms and cue.meaning == "unknown" and not is_named and main_label in self.train.label_names:
            label_index = self.train.label_names.index(main_label)
            explanation = explain_by_meaning(self.train, cue, label_index)
            evidence = replace(evidence, names_the_label=explanation.name > NAME_SIMILARITY)
            if predicts_in_train and not set(cue.value) <= EXPRESSIVE_MARKS:
                score = stray_score(self.train, cue, has_cue, label_index, explanation)
                evidence = replace(evidence, stray=round(score, 3))

        spec = cue.spec(self.has_pairs)
        # A named cue goes by its spec, except for a topic, whose spec holds its whole plane.
        cue_id = spec if is_named and not cue.is_topic else cue.id(self.has_pairs)
        known_sides = sides if label or predicts_in_train else ()
        is_one_sided = self.data["label"].n_unique() == 1
        target = Target(
            cue, cue_id, cue.name(self.text_columns), spec, known_sides, is_one_sided=is_one_sided
        )
        has_frame = has_cue if cue.vocabulary == cue.terms else cue.in_scope(train_rows)
        return Candidate(target, main_label, kind, evidence, predicts_in_train, has_cue, has_frame)

    def _is_significant(self, link: Link) -> bool:
        """Test a link, with Bonferroni's correction for the number of labels that it could have had."""
        return p_value(*link) * len(self.train.label_names) < SIGNIFICANT_P

    def _list_holding(self, cue: Cue) -> str | None:
        """Return the name of the first list that holds all of the cue's terms, if any does."""
        terms = set(cue.terms)
        if not terms or not cue.can_be_listed:
            return None
        return next((kind for kind, listed in self.kinds.items() if terms.issubset(listed)), None)

    def _with_spellings(self, cue: Cue, has_cue: np.ndarray) -> Cue:
        """Return a cue whose edits write it as the training rows do, or as --data does if they lack it."""
        if not isinstance(cue, EditableCue):
            return cue
        if isinstance(cue, Headers):
            return cue.spelled_as_in(self.train.rows.head(SAMPLE_ROWS))
        if not has_cue.any():
            return cue.spelled_as_in(self.data)
        if isinstance(cue, Swap):  # it also writes the terms that it is swapped for, which other rows have
            return cue.spelled_as_in(self.train.rows)
        return cue.spelled_as_in(self.train.rows.filter(has_cue))

    def _meaning(self, cue: Cue, kind: str | None) -> str:
        """Return the value of `Evidence.meaning` for a cue whose terms are in the list `kind`, or in none."""
        if kind and not is_built_in(kind, self.kinds):
            return "listed"
        # The other lists do not keep the meaning, since a place or a day may be what a text is about.
        if kind in LISTS_OF_PEOPLE:
            return "kept"
        characters = "".join(cue.terms).replace(" ", "")
        if characters and all(unicodedata.category(character)[0] == "P" for character in characters):
            return "mark"
        return cue.meaning


def _labels_leaning_to(has_cue: np.ndarray, rows: pl.DataFrame) -> tuple[str, ...]:
    """Return the labels whose rows have the cue more often than the rows do overall."""
    shares = rows.with_columns(has_cue=has_cue).group_by("label").agg(pl.mean("has_cue"))
    return tuple(sorted(shares.filter(pl.col("has_cue") > has_cue.mean())["label"]))


def _tokens(cue: Cue) -> set[str]:
    return {token for term in cue.vocabulary for token in term.split()}
