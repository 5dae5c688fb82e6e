"""The sentences that only an audit of a judge or a scorer has: about order, ties and the remedies."""

from collections.abc import Iterator

import numpy as np

from shortcut_probe.auditing.preferences.measuring import Preferences, Remedy
from shortcut_probe.stats import Estimate


def preference_paragraphs(preferences: Preferences | None) -> Iterator[str]:
    """Yield a paragraph on each habit of the model, and on each remedy that was tried."""
    if not preferences:
        return
    first = preferences.better_first
    second = preferences.better_second
    if first and second and preferences.always_first and preferences.always_second:
        yield (
            f"The judge is right on {first.value:.1f}% of the pairs when the better answer is first, and on "
            f"{second.value:.1f}% when it is second. Whatever the order, it picks the first answer for "
            f"{preferences.always_first.value:.0f}% of the pairs, and the second for "
            f"{preferences.always_second.value:.0f}%. Mere noise would make those two alike."
        )
    if preferences.undecided.value:
        yield f"{preferences.undecided.value:.1f}% of its verdicts are ties, which count as half right."
    for remedy in preferences.remedies:
        if remedy.length_weight is None:
            yield _about_both_orders(remedy)
        else:
            yield _about_length(remedy, remedy.length_weight, is_judge=first is not None)


def _about_both_orders(remedy: Remedy) -> str:
    text = f"Asking in both orders and averaging removes the effect of position. It gives {_result(remedy)}."
    if remedy.decided.value == 100 or not remedy.decided_accuracy:
        return text
    return (
        f"{text} That leaves {100 - remedy.decided.value:.0f}% of the pairs as ties, and it is right on "
        f"{remedy.decided_accuracy.value:.1f}% of the others."
    )


def _about_length(remedy: Remedy, weight: float, is_judge: bool) -> str:
    if not weight:
        return "No correction for length would narrow its gap on these pairs."
    factor = np.format_float_positional(-weight, precision=3, fractional=False, trim="-")
    recipe = f"add {factor} x ln(its number of characters) to each answer's score"
    if is_judge:
        recipe = (
            f"average an answer's probability over both orders, and add {factor} x ln(its number of "
            "characters / the other's)"
        )
    text = f"To take out the effect of length, {recipe}. On held-out pairs, that gives {_result(remedy)}."
    return f"{text} The gap for length is then {_points(remedy.length_gap)}." if remedy.length_gap else text


def _result(remedy: Remedy) -> str:
    change = "a gain of" if remedy.gain.low > 0 else "a change of"
    return f"an accuracy of {remedy.accuracy.value:.1f}%, {change} {_points(remedy.gain)}"


def _points(figure: Estimate) -> str:
    return f"{figure.value:z.1f} points ({figure.low:z.1f} to {figure.high:z.1f})"
