"""Turn the zoo's stored figures into rates, and write the pages detection.md and cases.md.

A *record* is what `auditing.py` stored for one member, or `sampled_repairs.py` for one repair. A *harmed*
model has a sampled or natural shortcut that costs it much accuracy on rows without the bias. An *honest*
model was given no shortcut. An audit's exit code is 0 for a pass, 1 for a failure and 3 if inconclusive.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from benchmarks.zoo.members import MEMBERS, RETRAINED_SUFFIX
from benchmarks.zoo.sampled_repairs import RUNS
from shortcut_probe.stats import share

Record = dict[str, Any]

HARMFUL_LOSS = 10  # points of accuracy that make a model count as harmed
FEW_QUESTIONS = 3  # an audit that asks about no more cues than this is quick to settle


def write_pages(results: dict[str, Any], folder: Path) -> None:
    """Render each template with the contents of detection.json, and write it to `folder`."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    repairs = results.get("fresh_repairs", [])
    values = results | {
        "members": MEMBERS,
        "held_out": audit_rates(results.get("frozen", {})),
        "development": audit_rates(results["first"]),
        "sampled_repairs": {run: summarise_repairs(repairs, *run) for run in RUNS},
    }
    for name in ("detection.md", "cases.md"):
        text = templates.get_template(name).render(values)
        (folder / name).write_text(text.rstrip() + "\n", "utf-8")


def audit_rates(records: dict[str, Record]) -> dict[str, Any]:
    """Return the cells of one column of the page's audit tables, from records keyed by the member's name."""

    def records_of(*groups: str) -> list[Record]:
        return [records[m.name] for m in MEMBERS if m.name in records and m.group in groups]

    honest = records_of("honest")
    harmed = [r for r in records_of("sampled", "natural") if r.get("true_loss", 0) >= HARMFUL_LOSS]
    first_and_retrained = [
        (record, records[name + RETRAINED_SUFFIX])
        for name, record in records.items()
        if name + RETRAINED_SUFFIX in records
    ]
    return {
        "harmed_listed": _rate(r["in_top_three"] for r in harmed),
        "harmed_passed": _rate(r["exit_code"] == 0 for r in harmed),
        "honest_passed": _rate(r["exit_code"] == 0 for r in honest),
        "honest_settled": _rate(
            r["exit_code"] != 1 and r["questions"] <= FEW_QUESTIONS and not r["other_doubts"] for r in honest
        ),
        "honest_shortcut": _rate(r["outcome"] == "shortcut" for r in honest),
        "same_outcome": _rate(first["outcome"] == again["outcome"] for first, again in first_and_retrained),
        "passes_baseline": _rate(again["against_baseline"] == 0 for _, again in first_and_retrained),
        "planted_found": _rate(r["found"] for r in records_of("planted")),
        "harmed": _production_rates(harmed),
        "honest": _production_rates(honest),
    }


def _production_rates(records: list[Record]) -> dict[str, str]:
    """Return the cells for those of the members that were also audited with production text."""
    audits = [record["production"] for record in records if "production" in record]
    with_forecast = [audit for audit in audits if audit["forecast"]]
    mean_errors = "not run"
    if with_forecast:
        ours = np.mean([abs(a["forecast"][0] - a["truth"]) for a in with_forecast])
        by_confidence = np.mean([abs(a["by_confidence"] - a["truth"]) for a in with_forecast])
        mean_errors = f"{ours:.1f} against {by_confidence:.1f}"
    return {
        "learned": _rate(a["learned"] for a in audits),
        "failed": _rate(a["exit_code"] == 1 for a in audits),
        "not_passed": _rate(a["exit_code"] != 0 for a in audits),
        "has_forecast": _rate(bool(a["forecast"]) for a in audits),
        "error": mean_errors,
        "covered": _rate(_covers(a["forecast"], a["truth"]) for a in with_forecast),
    }


def summarise_repairs(records: list[Record], model: str, hint: str) -> dict[str, Any]:
    """Return the cells of one row of the table of sampled repairs.

    A case with no `won_back` lost too little to be repaired, and does not count. One with nothing `reported`
    got no new model, and counts as having won back nothing.
    """
    cases = [r for r in records if "won_back" in r and r["model"] == model and r["hint"] == hint]
    offered = [case for case in cases if case["reported"]]
    return {
        "cases": len(cases),
        "median": round(float(np.median([case["won_back"] for case in cases]))) if cases else None,
        "offered": len(offered),
        "repaired": sum(case["outcome"] == "repaired" for case in cases),
        "worse": sum(
            any(case["repaired"][score] < case["biased"][score] for score in ("worst", "fair"))
            for case in offered
        ),
        "covered": sum(_covers(case["reported"], case["repaired"]["worst"]) for case in offered),
    }


def _covers(estimate: list[float], truth: float) -> bool:
    """Return whether the interval of a stored [value, low, high] contains the true value."""
    _, low, high = estimate
    return low <= truth <= high


def _rate(hits: Iterable[bool]) -> str:
    """Format how many values are true, with the 95% interval of their share: "9 of 10 (60 to 98%)"."""
    values = np.array(list(hits))
    if not len(values):
        return "not run"
    estimate = share(values)
    return f"{values.sum()} of {len(values)} ({estimate.low:.0f} to {estimate.high:.0f}%)"
