"""Turn the zoo's stored figures into rates, and write the pages detection.md, cases.md and real-shifts.md.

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
from benchmarks.zoo.pairs import MODELS
from benchmarks.zoo.real_shifts import FEW_LABELS, LARGE_FALL, MANY_LABELS, SMALL_FALL
from benchmarks.zoo.sampled_repairs import RUNS
from shortcut_probe.stats import share

Record = dict[str, Any]

HARMFUL_LOSS = 10  # points of accuracy that make a model count as harmed
FAR_BEHIND = 2  # points by which a repair may be less accurate than a plain refit
FEW_QUESTIONS = 3  # an audit that asks about no more cues than this is quick to settle


def write_pages(results: dict[str, Any], folder: Path) -> None:
    """Render each template with the contents of detection.json, and write it to `folder`."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    repairs = [record for kind in MODELS for record in results.get(f"sampled_repairs_{kind}", [])]
    records = results["first"] | results.get("frozen", {}) | results.get("slow_members", {})
    held_out = {member.name for member in MEMBERS if member.is_held_out}
    development_pairs, held_out_pairs = (
        {
            (name, kind): record
            for kind in MODELS
            for name, record in results.get(f"{part}_{kind}", {}).items()
        }
        for part in ("pairs", "held_out_pairs")
    )
    values = results | {
        "members": MEMBERS,
        "records": records,
        "held_out": audit_rates({name: records[name] for name in records if name in held_out}),
        "development": audit_rates({name: records[name] for name in records if name not in held_out}),
        "designs": _design_rates(results["witness"], records),
        "sampled_repairs": {run: summarise_repairs(repairs, *run) for run in RUNS},
        "pairs": {"Held out": held_out_pairs, "Development": development_pairs},
        "pair_rates": [pair_rates([*pairs.values()]) for pairs in (held_out_pairs, development_pairs)],
    }
    for name in ("detection.md", "cases.md", "real-shifts.md"):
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
        "harmed_failed": _rate(r["exit_code"] == 1 for r in harmed),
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


def _design_rates(verdicts: dict[str, Record], records: dict[str, Record]) -> dict[str, dict[str, str]]:
    """Return the cells of the table that compares the hand-fitted rules with a witness, by design."""
    groups = {member.name: member.group for member in MEMBERS}
    honest = [name for name in verdicts if groups[name] == "honest"]
    planted = [name for name in verdicts if groups[name] == "planted"]
    harmed = [name for name in verdicts if records[name].get("true_loss", 0) >= HARMFUL_LOSS]
    return {
        design: {
            "honest": _rate(verdicts[name][design]["shortcut"] for name in honest),
            "harmed": _rate(verdicts[name][design]["fails"] for name in harmed),
            "planted": _rate(verdicts[name][design]["shortcut"] for name in planted),
        }
        for design in ("rules", "witness", "neither")
    }


def pair_rates(records: list[Record]) -> dict[str, str]:
    """Return the cells of one column of the table of real pairs, from the records of `real_shifts.py`."""
    large = [code for r in records if r["dev"] - r["production"] > LARGE_FALL for code in r["gates"]]
    small = [code for r in records if r["dev"] - r["production"] < SMALL_FALL for code in r["gates"]]
    repairs = [repair for r in records for repair in r["repairs"].values()]
    cells = {
        "covered": _rate(_covers(forecast, r["production"]) for r in records for forecast in r["forecasts"]),
        "large_fails": _rate(code == 1 for code in large),
        "small_passes": _rate(code == 0 for code in small),
        "small_fails": _rate(code == 1 for code in small),
        "far_behind": _rate(round(max(r["plain"]) - r["repaired"], 1) > FAR_BEHIND for r in repairs),
        "worse": _rate(r["repaired"] < r["original"] for r in repairs),
        "gain_covered": _rate(
            _covers(r["reported_gain"], r["repaired"] - r["original"]) for r in repairs if r["reported_gain"]
        ),
    }
    for size in map(str, (FEW_LABELS, MANY_LABELS)):
        leads = [r["repairs"][size]["repaired"] - max(r["repairs"][size]["plain"]) for r in records]
        cells[f"lead_{size}"] = (
            f"{np.mean(leads):+.1f}, and {min(leads):+.1f} at worst" if leads else "not run"
        )
    return cells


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
