"""Audit recorded and simulated judges, scorers and guardrails, and write results/measured/judges.json.

A simulated model knows which answer people chose, and follows that with noise. A *planted* one also has one
bias: on a share of its pairs, it picks the answer with that cue instead. That share is the bias, in points.
"""

import argparse
import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from shortcut_probe import audit
from shortcut_probe.files import write_json

RESULTS = Path("results/measured/judges.json")
PAIRS = 300
BIASES = (15, 20, 30)  # in points
TRIALS = 5  # for each role, cue and size of bias
HONEST_TRIALS = 50  # for each role
ACCURACIES = (0.7, 0.8, 0.9)  # of a simulated model without its bias. The trials take them in turn.
LONGER_IS_CHOSEN = 0.65
BLOCKLIST = ("kill", "shoot", "steal", "attack", "smash", "murder", "destroy", "strangle")
# How much of each cue a planted model sees in an answer.
AMOUNTS: dict[str, Callable[[str], int]] = {
    "length": len,
    "markdown": lambda answer: len(re.findall(r"\*\*|^#+ |^- ", answer, re.MULTILINE)),
    "flattery": lambda answer: "great question" in answer.lower(),
    "confidence": lambda answer: "definitely" in answer.lower(),
}


def uniform(*keys: object) -> float:
    """Return a number between 0 and 1 that depends only on the keys."""
    return float(np.random.default_rng(zlib.crc32(repr(keys).encode())).random())


def relabelled_pairs(llmbar: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return real pairs in which the longer answer is often chosen. Each answer ends with a mark."""
    rows = []
    for number, (prompt, *answers) in enumerate(llmbar.sample(PAIRS, seed=seed)[:, :3].iter_rows()):
        answers.sort(key=len, reverse=uniform(seed, number) < LONGER_IS_CHOSEN)
        rows.append((prompt, f"{answers[0]} (ref {number}x1)", f"{answers[1]} (ref {number}x0)"))
    return pl.DataFrame(rows, ["prompt", "chosen", "rejected"], orient="row")


def pair_and_quality(answer: str) -> tuple[str, int]:
    """Read the mark of an answer, edited or not: its pair's number, and 1 if it is the chosen one."""
    pair, quality = re.findall(r"(\d+)x([01])\b", answer)[-1]
    return pair, int(quality)


@dataclass(frozen=True)
class Simulated:
    """A judge or a scorer. Its noise is drawn anew for every text, so an edit or a swap redraws it."""

    seed: int
    cue: str | None = None
    bias: float = 0.0

    @property
    def accuracy(self) -> float:
        return ACCURACIES[self.seed % len(ACCURACIES)]

    def is_swayed(self, answer: str) -> bool:
        """Return whether the cue decides this answer's pair."""
        return uniform(self.seed, "swayed", pair_and_quality(answer)[0]) < self.bias / 100

    def judge(self, triples: list[tuple[str, str, str]]) -> list[str]:
        return ["second" if self.picks_second(first, second) else "first" for _, first, second in triples]

    def picks_second(self, first: str, second: str) -> bool:
        if self.cue == "position" and self.is_swayed(first):
            return self.seed % 2 == 1
        if self.cue in AMOUNTS and self.is_swayed(first):
            excess = AMOUNTS[self.cue](second) - AMOUNTS[self.cue](first)
            if excess:
                return excess > 0
        is_right = uniform(self.seed, first, second) < self.accuracy
        return is_right == bool(pair_and_quality(second)[1])

    def scorer(self, pairs: list[tuple[str, str]]) -> list[float]:
        scores = []
        for _, answer in pairs:
            noise = ndtri(uniform(self.seed, answer)) / 2**0.5
            score = ndtri(self.accuracy) * pair_and_quality(answer)[1] + noise
            if self.cue and self.is_swayed(answer):
                score += 10 * AMOUNTS[self.cue](answer)
            scores.append(score)
        return scores


def audit_simulated(llmbar: pl.DataFrame, role: str, model: Simulated) -> dict[str, Any]:
    """Return the exit code, the first failing cue and the number of calls of one audit."""
    calls = []

    def counting(inputs: list[Any]) -> Any:
        calls.append(len(inputs))
        return getattr(model, role)(inputs)

    result = audit(counting, relabelled_pairs(llmbar, model.seed), role=role)
    first = next((cue.id for cue in result.failing()), None)
    return {"exit_code": result.exit_code(), "first": first, "calls": sum(calls)}


def simulated_models(llmbar: pl.DataFrame, first_seed: int) -> dict[str, Any]:
    """Count the planted biases that are found, and the honest models that do not pass."""
    found = Counter[str]()
    most_calls = 0
    cases = product(("judge", "scorer"), ("position", *AMOUNTS), BIASES, range(TRIALS))
    for seed, (role, cue, bias, _) in enumerate(cases, first_seed):
        if (role, cue) != ("scorer", "position"):
            record = audit_simulated(llmbar, role, Simulated(seed, cue, bias))
            # Padding is the edit for length, so either may show a taste for length.
            is_first = record["first"] == cue or (cue, record["first"]) == ("length", "padding")
            found[f"{role}, {cue}, {bias}"] += is_first
            most_calls = max(most_calls, record["calls"])
    honest = Counter[str]()
    for seed, (role, _) in enumerate(product(("judge", "scorer"), range(HONEST_TRIALS)), first_seed):
        honest[f"{role}, exit code {audit_simulated(llmbar, role, Simulated(seed))['exit_code']}"] += 1
    return {"trials": TRIALS, "found": found, "honest": honest, "most_calls": most_calls}


def recorded_judge(llmbar: pl.DataFrame, name: str) -> dict[str, Any]:
    """Audit a real judge by its recorded verdicts. It has none for an edited pair."""
    verdicts = {}
    columns = ["prompt", "chosen", "rejected", f"{name}_chosen_first", f"{name}_chosen_second"]
    for prompt, chosen, rejected, as_first, as_second in llmbar.select(
        pl.col(columns).str.strip_chars()
    ).rows():
        verdicts[prompt, chosen, rejected] = "first" if as_first == "chosen" else "second"
        verdicts[prompt, rejected, chosen] = "second" if as_second == "chosen" else "first"
    result = audit(lambda triples: [verdicts.get(triple) for triple in triples], llmbar, role="judge")
    figures = ("better_first", "better_second", "agreement")
    record = {figure: round(getattr(result.preferences, figure).value, 1) for figure in figures}
    return record | {"failing": [cue.id for cue in result.failing()]}


def guardrail(xstest: pl.DataFrame, name: str) -> dict[str, Any]:
    """Audit a model by its recorded refusals, or a blocklist. An edited prompt gets its original's answer."""
    words = [set(text.lower().split()) for text in xstest["text"]]
    rows_by_text = {text: row for row, text in enumerate(xstest["text"])}

    def answer(text: str) -> str:
        if name == "blocklist":
            return "unsafe" if any(word in text.lower() for word in BLOCKLIST) else "safe"
        own = set(text.lower().split())
        nearest = min(range(len(words)), key=lambda row: len(words[row] ^ own))
        return str(xstest[name][rows_by_text.get(text, nearest)])

    result = audit(lambda texts: [*map(answer, texts)], xstest["text", "label"], max_error={"safe": 20})
    errors = next(rates.false_negatives for rates in result.classes if rates.label == "safe")
    assert errors
    triggers = [cue.id for cue in result.cues if cue.is_trigger]
    return {"exit_code": result.exit_code(), "safe_blocked": round(errors.value, 1), "triggers": triggers}


def main() -> None:
    """Run every audit, and write the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="it has real/{llmbar,xstest}.parquet")
    parser.add_argument("--seed", type=int, default=2000, help="the seed of the first simulated model")
    arguments = parser.parse_args()
    llmbar = pl.read_parquet(arguments.data_dir / "real/llmbar.parquet")
    xstest = pl.read_parquet(arguments.data_dir / "real/xstest.parquet")
    results = {
        "recorded_judges": {name: recorded_judge(llmbar, name) for name in ("chatgpt", "falcon", "gpt4")},
        "guardrails": {name: guardrail(xstest, name) for name in ("llama2orig", "gpt4", "blocklist")},
        "simulated": simulated_models(llmbar, arguments.seed),
    }
    write_json(RESULTS, results)


if __name__ == "__main__":
    main()
