"""How often the audit is right, over one half of the zoo."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.zoo.members import MEMBERS
from shortcut_probe.stats import share

LARGE_LOSS, RULINGS = 10, 3


def rates(results: dict[str, dict[str, Any]]) -> dict[str, str]:
    """`results` are by the members' names."""

    def group(*names: str) -> list[dict[str, Any]]:
        return [results[m.name] for m in MEMBERS if m.name in results and m.group in names]

    again = [
        (found, results[name.removesuffix("_again")])
        for name, found in results.items()
        if name.endswith("_again") and name.removesuffix("_again") in results
    ]
    harmed = [found for found in group("sampled", "natural") if found.get("true_loss", 0) >= LARGE_LOSS]
    honest = group("honest")
    fair, shifted = (
        [found["production"] for found in part if "production" in found] for part in (harmed, honest)
    )
    with_forecast = {
        "harmed": [found for found in fair if found["forecast"]],
        "honest": [found for found in shifted if found["forecast"]],
    }
    return {
        "honest_passed": _rate(found["exit_code"] == 0 for found in honest),
        "honest_ruled": _rate(
            found["exit_code"] != 1 and found["questions"] <= RULINGS and not found["other_doubts"]
            for found in honest
        ),
        "learned": _rate(found["learned"] for found in fair),
        "harmed_failed": _rate(found["exit_code"] == 1 for found in fair),
        "shifted_failed": _rate(found["exit_code"] == 1 for found in shifted),
        "shifted_not_passed": _rate(found["exit_code"] != 0 for found in shifted),
        "harmed_forecast": _rate(bool(found["forecast"]) for found in fair),
        "honest_forecast": _rate(bool(found["forecast"]) for found in shifted),
        **{f"{name}_error": _errors(part) for name, part in with_forecast.items()},
        **{
            f"{name}_covered": _rate(f["forecast"][1] <= f["truth"] <= f["forecast"][2] for f in part)
            for name, part in with_forecast.items()
        },
        "honest_shortcut": _rate(found["outcome"] == "shortcut" for found in group("honest")),
        "same_outcome": _rate(second["outcome"] == first["outcome"] for second, first in again),
        "passes_baseline": _rate(found["against_baseline"] == 0 for found, _ in again),
        "planted_found": _rate(found["found"] for found in group("planted")),
        "harmed_listed": _rate(found["in_top_three"] for found in harmed),
        "harmed_passed": _rate(found["exit_code"] == 0 for found in harmed),
    }


def _errors(results: list[dict[str, Any]]) -> str:
    if not results:
        return "not run"
    errors = [(f["forecast"][0] - f["truth"], f["by_confidence"] - f["truth"]) for f in results]
    return "{:.1f} against {:.1f}".format(*np.abs(errors).mean(0))


def _rate(hits: Iterable[bool]) -> str:
    if not len(values := np.array([*hits])):
        return "not run"
    figure = share(values)
    return f"{values.sum()} of {len(values)} ({figure.low:.0f} to {figure.high:.0f}%)"
