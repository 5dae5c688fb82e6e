"""How often the audit is right, over one half of the zoo."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.zoo.members import MEMBERS
from shortcut_probe.stats import share

LARGE_LOSS = 10


def rates(results: dict[str, dict[str, Any]]) -> dict[str, str]:
    """`results` are by the members' names."""

    def group(*names: str) -> list[dict[str, Any]]:
        return [results[m.name] for m in MEMBERS if m.name in results and m.group in names]

    again = [
        (found, results[name.removesuffix("_again")])
        for name, found in results.items()
        if name.endswith("_again")
    ]
    harmed = [found for found in group("sampled", "natural") if found.get("true_loss", 0) >= LARGE_LOSS]
    return {
        "honest_not_passed": _rate(found["exit_code"] != 0 for found in group("honest")),
        "honest_shortcut": _rate(found["outcome"] == "shortcut" for found in group("honest")),
        "same_outcome": _rate(second["outcome"] == first["outcome"] for second, first in again),
        "passes_baseline": _rate(found["against_baseline"] == 0 for found, _ in again),
        "planted_found": _rate(found["found"] for found in group("planted")),
        "harmed_listed": _rate(found["in_top_three"] for found in harmed),
        "harmed_passed": _rate(found["exit_code"] == 0 for found in harmed),
    }


def _rate(hits: Iterable[bool]) -> str:
    if not len(values := np.array([*hits])):
        return "none"
    figure = share(values)
    return f"{values.sum()} of {len(values)} ({figure.low:.0f} to {figure.high:.0f}%)"
