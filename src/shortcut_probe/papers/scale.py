"""How far a verdict reaches, given the sizes of the models and training sets that it rests on.

A model is *near* a paper's scale if it has a tenth of the weights of the paper's smallest model, and is
trained on a tenth of its rows. Near models decide a claim. A smaller one that agrees with the paper supports
it. If it disagrees, that may be for want of size, so the claim is then "not tested at the paper's scale".
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import polars as pl

from shortcut_probe.papers.claims import Claim, Verdict

NEAR_SHARE = 0.1
OUTWEIGHED = "models that are nearer to the paper's scale decide the claim"

# A rule takes a paper's tables, as a dataclass in which every table has the column `model`.
Rule = Callable[[Any], Claim]


@dataclass(frozen=True)
class StudySize:
    """The size of a model and of its training set. What is not known is None, and counts as large enough."""

    weights: float | None
    rows: float | None

    def is_near(self, paper: "StudySize") -> bool:
        """Return whether this reaches NEAR_SHARE of the paper's scale, both in weights and in rows."""
        pairs = ((self.weights, paper.weights), (self.rows, paper.rows))
        return all(ours is None or theirs is None or ours >= NEAR_SHARE * theirs for ours, theirs in pairs)


def judge_claims(rules: Iterable[Rule], tables: Any, runs: pl.DataFrame, paper: StudySize) -> list[Claim]:
    """Apply each rule, and say on which model its verdict rests. `runs` has each model's weights and rows."""
    largest = runs.group_by("model", maintain_order=True).agg(pl.max("model_weights", "train_rows"))
    sizes = {model: StudySize(weights, rows) for model, weights, rows in largest.rows()}
    return [_judge(rule, tables, sizes, paper) for rule in rules]


def _judge(rule: Rule, tables: Any, sizes: dict[str, StudySize], paper: StudySize) -> Claim:
    """Return one rule's claim, with the verdict that the scale of its models allows."""
    claim = rule(tables)
    alone = {model: rule(_of_models(tables, [model])) if len(sizes) > 1 else claim for model in sizes}
    tried = [model for model in sizes if alone[model].findings]
    counting = [model for model in tried if alone[model].is_tested]
    near = [model for model in tried if sizes[model].is_near(paper)]
    if not tried:
        return claim

    if set(near) & set(counting):
        counting = [model for model in counting if model in near]
        if near != tried:
            claim = _decided_by(rule(_of_models(tables, near)), claim)
    elif claim.verdict == Verdict.FAILS or not (counting or near):
        claim = replace(claim, verdict=Verdict.UNTESTED)
    largest = max(counting or tried, key=lambda model: sizes[model].weights or 0)
    return replace(claim, largest_model=_with_size(largest, sizes[largest]))


def _decided_by(of_near_models: Claim, of_all_models: Claim) -> Claim:
    """Give a claim the near models' verdict. A cell of a smaller model stops counting if it disagrees."""
    verdict = of_near_models.verdict
    findings = []
    for finding in of_all_models.findings:
        is_outweighed = finding.verdict not in (None, verdict) and finding not in of_near_models.findings
        findings.append(
            finding.excluded_if(f"{finding.verdict}, but {OUTWEIGHED}" if is_outweighed else None)
        )
    return replace(of_all_models, verdict=verdict, findings=findings)


def _of_models(tables: Any, models: Sequence[str]) -> Any:
    """Return a paper's tables with only these models' rows."""
    is_kept = pl.col("model").cast(pl.String).is_in(models)
    return replace(
        tables, **{table.name: getattr(tables, table.name).filter(is_kept) for table in fields(tables)}
    )


def _with_size(model: str, size: StudySize) -> str:
    """Return a model's name with its number of weights, as in "gpt2 (124M)"."""
    if not size.weights or size.weights < 1e6:
        return model
    count = f"{size.weights / 1e9:.1f}B" if size.weights >= 0.95e9 else f"{size.weights / 1e6:.0f}M"
    return f"{model} ({count})"
