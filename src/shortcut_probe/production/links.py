"""Does a cue go with its label in production as it does in the labelled rows?

On each side of the cue, the rest of the text gives the label's share. Other shares of the cue, or of the
label, leave the odds ratio between the two sides as it was. A broken link lowers it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from shortcut_probe.discovery.candidate import BROKEN, HOLDS, UNSETTLED
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.production.evidence import TextEvidence
from shortcut_probe.production.labelling import Labels
from shortcut_probe.stats import Estimate

SURE, HALF = 4.5, 0.5  # a z score that allows for the cues that are tried; a share of the link
FEWEST_KNOWN, FEWEST_NEW, FEWEST_LABELS = 8, 20, 3
CONFLICT = 2.0  # the z score from which the user's labels contradict the text
SHIFTS = np.linspace(-5, 5, 401)[:, None]  # of the label's log odds


@dataclass(frozen=True)
class LinkTest:
    z: float  # against the link as it was
    left: float  # the share of it that is left
    error: float
    rows: int

    @property
    def state(self) -> str:
        if self.z > SURE and self.left < HALF:
            return BROKEN
        return HOLDS if self.left - 1.96 * self.error > HALF else UNSETTLED

    @property
    def percent(self) -> Estimate:
        value, low, high = (100 * (self.left + 1.96 * self.error * sign) for sign in (0, -1, 1))
        return Estimate(value, low, high, self.rows)


@dataclass(frozen=True)
class Share:
    """Of the label, on one side of the cue."""

    before: float
    now: float
    variance: float
    rows: int


def link_of(
    target: Target, evidence: TextEvidence, given: Labels, held: np.ndarray | None = None
) -> LinkTest | None:
    """None if the rows are too few. With `held`, another cue's mask, it is tested on each side of that."""
    has, is_label = evidence.detect(target.cue), np.isin(evidence.labels, target.sides)
    strata = np.zeros(len(has), dtype=int) if held is None else held.astype(int)
    scores = evidence.scores(is_label[:, None], 2 * strata + has)[:, 0]
    said, tests = np.isin(given.labels, target.sides), list[LinkTest]()
    for inside in (strata == stratum for stratum in np.unique(strata)):
        without, with_cue = (
            _share(scores, inside & side, is_label, said, given, evidence.applies) for side in (~has, has)
        )
        known, new = np.split(has[inside], [inside[: len(is_label)].sum()])
        if without and with_cue:
            tests += filter(None, [_compared(without, with_cue)])
        elif without and held is None and new.mean() < known.mean() / 20:
            tests += filter(None, [_vanished(without, float(is_label.mean()))])
    if not tests:
        return None
    weights = np.array([test.error**-2 for test in tests])
    return LinkTest(
        sum(test.z for test in tests) / len(tests) ** 0.5,
        float(np.average([test.left for test in tests], weights=weights)),
        float(weights.sum() ** -0.5),
        sum(test.rows for test in tests),
    )


def _share(
    scores: np.ndarray,
    side: np.ndarray,
    is_label: np.ndarray,
    said: np.ndarray,
    given: Labels,
    can_use_text: bool,
) -> Share | None:
    """Estimate the label's share on one side of the cue, from the text or from the user's labels.

    The labels are used where they contradict the text or are more precise. The two are never averaged,
    since the text's estimate may be biased.
    """
    known, new = np.split(scores, [len(is_label)])
    own, new_side = np.split(side, [len(is_label)])
    if own.sum() < FEWEST_KNOWN or new_side.sum() < FEWEST_NEW:
        return None
    before = float((np.sum(is_label & own) + 0.5) / (own.sum() + 1))
    estimate = None
    if can_use_text:
        from_text = _share_from_text(known, is_label, own, new[new_side], given.repeats[new_side])
        estimate = from_text or (before, 1.0)
    if np.sum(new_side & given.is_labelled) >= FEWEST_LABELS:
        seen, spread = given.mean(said, new_side)
        guess, variance = estimate or (before, np.inf)
        if spread < variance or abs(guess - seen) > CONFLICT * np.sqrt(variance + spread):
            estimate = seen, spread
    if estimate is None:
        return None
    now, variance = estimate
    return Share(before, now, variance + before * (1 - before) / int(own.sum()), int(new_side.sum()))


def _share_from_text(
    known: np.ndarray, is_label: np.ndarray, own: np.ndarray, new: np.ndarray, repeats: np.ndarray
) -> tuple[float, float] | None:
    """Return the label's share among the `new` scores with its variance, or None if they say nothing.

    Production's mean score lies between those of the label and of the others, by the label's share.
    """
    # Where a side has hardly any rows of a label, that label's other rows stand in.
    yes, no = (known[m & own if np.sum(m & own) >= FEWEST_KNOWN else m] for m in (is_label, ~is_label))
    if not min(len(yes), len(no)) or yes.mean() <= no.mean():
        return None
    slope = (yes.mean() - no.mean()) / (np.r_[yes - yes.mean(), no - no.mean()].var() + 1e-9)
    middle = (yes.mean() + no.mean()) / 2
    yes, no, new = (expit(slope * (part - middle)) for part in (yes, no, new))
    if (distance := yes.mean() - no.mean()) <= 0:
        return None
    now = (np.average(new, weights=repeats) - no.mean()) / distance
    share = np.clip(now, 0, 1)
    effective_rows = repeats.sum() ** 2 / (repeats @ repeats)
    variance = new.var() / effective_rows
    variance += share**2 * yes.var() / len(yes) + (1 - share) ** 2 * no.var() / len(no)
    return float(now), float(variance / distance**2 + effective_rows**-2.0)


def _compared(*sides: Share) -> LinkTest | None:
    before, now, variance, rows = np.array([[*vars(side).values()] for side in sides]).T
    shifted = expit(logit(before) + SHIFTS)  # what each change of the label's share alone would give
    expected = np.diff(shifted[np.abs((shifted - now.clip(0, 1)) @ rows).argmin()])[0]
    if expected <= 0:
        return None
    left, z = np.diff(now)[0] / expected, np.sqrt(np.sum((shifted - now) ** 2 / variance, 1).min())
    error = np.sqrt(variance.sum()) / expected
    return LinkTest(float(z * np.sign(1 - left)), float(left), float(error), int(rows.sum()))


def _vanished(without: Share, overall: float) -> LinkTest | None:
    """The cue is gone. Its link has broken if its label has stayed; if that went too, nothing is shown."""
    if (reach := overall - without.before) <= 0:
        return None
    gained, error = without.now - without.before, without.variance**0.5
    test = LinkTest(gained / error, 1 - gained / reach, error / reach, without.rows)
    return test if test.state == BROKEN else None
