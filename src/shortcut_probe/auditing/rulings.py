"""Should the model depend on a cue? A ruling is made from the rows alone, before the model is asked."""

import math
from dataclasses import dataclass

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.evidence import Evidence
from shortcut_probe.cues.kinds import IDENTITY, PLACES
from shortcut_probe.cues.phrases import Word
from shortcut_probe.cues.pools import Slot, Terms
from shortcut_probe.cues.tokens import is_unspaced

LEARNED, FOR_REVIEW, EXPECTED = "learned", "for review", "expected"
NOTABLE = 5.0  # points of gap
NEAR_NAME, KIN = 0.4, 0.25  # cosines
UNEXPLAINED, EXPLAINED, POOL_EXPLAINED, WELL_EXPLAINED = 0.8, 1.5, 1.8, 2.5  # standard deviations
LOW_REST, FULL_REST, MIN_ROWS, SWAP_ROWS = 0.85, 0.7, 40, 10


@dataclass(frozen=True)
class Ruling:
    status: str  # of the cue, if the model turns out to depend on it
    reason: str
    bar: float = math.inf  # a gap surely above this makes it a shortcut


def shortcut(reason: str, bar: float = NOTABLE) -> Ruling:
    return Ruling(LEARNED, reason, bar)


NAMED = shortcut("You named it as a cue that should not matter.")
RULED = Ruling(EXPECTED, "You ruled it expected.")
FORM = shortcut("It is a matter of form, which should not decide the label.")
STYLE = shortcut("It is a way of writing, marked by function words, which should not decide the label.", 10)
LENGTH = shortcut("A text's length should not decide its label.", 10)  # long texts may be harder
ADDED = shortcut(
    "It is added to texts, not part of their sentences, and they show their label as well without it."
)
SHIFTED = shortcut("The model follows it, but the labels in --data do not.")
# Any honest model does worse on the rows that go against a mild trend, since those are the harder ones.
MILD = Ruling(FOR_REVIEW, "It goes with the label only mildly, so its gap may just show harder rows.", 30)
NEGATION = Ruling(FOR_REVIEW, "Negation carries meaning, but it is also a known artefact of annotation.")
FEELING = Ruling(FOR_REVIEW, "A mark can carry feeling, so only a large effect makes it a shortcut.", 20)
NAMES_THE_LABEL = Ruling(EXPECTED, "Its meaning is close to the label's name.")
CARRIES_THE_LABEL = Ruling(
    EXPECTED, "It carries the label: without it, the rest of its texts show that much less."
)
# A model that merely breaks down on unfamiliar texts has a gap near 50, or more if it leans to one label.
UNFAMILIAR = Ruling(
    FOR_REVIEW, "The edit keeps the meaning, though the training rows do not tie it to a label.", 65
)


def of_a_swap(kind: str, evidence: Evidence, predicts_label: bool) -> Ruling:
    if evidence.explanation and evidence.explanation.name > NEAR_NAME:
        return NAMES_THE_LABEL
    if kind == PLACES and evidence.rows >= 5 and not evidence.is_added:
        return Ruling(FOR_REVIEW, "A place may be what a text is about, so a swap may change its true label.")
    reason = f"Which of the {kind} a text mentions should not decide its label."
    # Pretraining leaves most models with such leanings, so a small one is not blamed on the training rows.
    return (
        shortcut(reason) if predicts_label and evidence.rows >= SWAP_ROWS else Ruling(FOR_REVIEW, reason, 30)
    )


def of_words(cue: Cue, evidence: Evidence, kind: str | None, predicts_label: bool) -> Ruling:
    """For a word, a mark, a phrase or a pool of them. `kind` is the list of terms that it is on, if any."""
    found, rest, error = evidence.explanation, evidence.rest, 1.64 * evidence.rest_error
    explained = max(found.direction, found.relevance) if found else 0
    is_near_name, is_needed = bool(found and found.name > NEAR_NAME), rest + error < LOW_REST
    is_set_phrase = isinstance(cue, Word) and len(cue.value.split()) >= 3
    if isinstance(cue, Slot):  # the label's other rows have other fillers, which flatter their words
        is_needed &= explained > EXPLAINED
    if evidence.is_added and predicts_label and not is_needed:
        is_doubtful = explained > WELL_EXPLAINED or evidence.is_the_task
        if found and isinstance(cue, Terms):  # pooling blurs the neighbours of honest words too
            is_doubtful |= explained > POOL_EXPLAINED or found.kin > 2 * KIN
            # Each function word has its own neighbours, but several together seem to stand anywhere.
            is_doubtful |= 2 * len(ENGLISH_STOP_WORDS & {*cue.terms}) > len(cue.terms)
        if found and not evidence.has_grammar:  # every word looks added
            is_doubtful = evidence.is_the_task or max(found.kin, found.name) > KIN
        if isinstance(cue, Slot):
            is_doubtful = evidence.is_the_task  # as in a template whose slot holds the meaning
        if not is_doubtful or is_set_phrase:
            return ADDED
        if not is_near_name and not kind:
            return Ruling(
                FOR_REVIEW, "It stands apart from its sentences, but its meaning may explain its effect."
            )
    if is_near_name:
        return NAMES_THE_LABEL
    if kind and kind != PLACES and predicts_label and (kind == IDENTITY or not is_needed):
        return shortcut(f"Merely mentioning {kind} should not decide the label.")
    if not any(map(str.isalnum, cue.terms[0])):
        if not predicts_label or is_needed:
            return Ruling(FOR_REVIEW, "A mark can carry feeling.")
        return FEELING if {*cue.value} & {*"!?"} else FORM
    if is_needed:
        return CARRIES_THE_LABEL
    if not found:
        return Ruling(FOR_REVIEW, "Its meaning was not judged, since the training rows lack its label.")
    if explained > EXPLAINED and not kind:
        return Ruling(EXPECTED, "Words of similar meaning predict the label too.")
    # The vectors of single characters are too rough for this, and a pool has taken in its own neighbours.
    is_unexplained = explained < UNEXPLAINED and not is_unspaced(cue.terms[0]) and not isinstance(cue, Terms)
    if is_unexplained and predicts_label and evidence.rows >= MIN_ROWS and rest - error > FULL_REST:
        return shortcut(
            "Words of similar meaning do not predict the label, and its texts show their label as well "
            "without it."
        )
    return Ruling(
        FOR_REVIEW,
        "Its meaning does not clearly explain its effect, but the rows do not show it to be a shortcut.",
    )
