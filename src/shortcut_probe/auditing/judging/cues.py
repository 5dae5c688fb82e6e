"""Making a `Reliance` of each measured cue: its status from the policy, and examples for the report.

A contrast's rows have two boolean columns. `cue` says whether the row has the cue, and `side` says whether
its label is one that the cue points at.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.auditing.finding import Discovery
from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.judging.rulings import is_ruled, match_rulings
from shortcut_probe.auditing.measuring.cues import Measurement
from shortcut_probe.auditing.policy.cues import NO_FINDING_STATUSES, POLICY
from shortcut_probe.cues.text.tokens import display_form
from shortcut_probe.effects.contrasts import Contrast
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.effects.table import Effect
from shortcut_probe.stats import MIN_GROUP, Estimate

EXAMPLES = 3  # for each cue
Examples = tuple[dict[str, Any], ...]


def judge_cues(
    measurements: Sequence[Measurement], discovery: Discovery, rulings: Sequence[str], notes: list[str]
) -> list[Reliance]:
    """Judge each cue, and return them in the report's order.

    `rulings` are the lines of --expected. If any of them matches no cue, that is added to `notes`.
    """
    matches = match_rulings(rulings, [*discovery.found, *discovery.shortlist], discovery.corpora.topics)
    used = {line for line, _ in matches}
    unused = [line for line in rulings if line not in used]
    if unused:
        notes.append(
            f"{len(unused)} of the rulings in --expected matched no cue, such as '{unused[0][:60]}'."
        )
    accepted = [candidate for _, candidate in matches]
    cues = []
    for measurement in measurements:
        evidence = measurement.candidate.evidence
        # An edit that the texts have no place for, such as curly quotes where there are none, is no finding.
        if measurement.effect.gap or evidence.predicts_label or evidence.is_named:
            cues.append(_reliance(measurement, discovery, is_ruled(measurement.candidate, accepted)))
    return sorted(cues, key=_report_order)


def _report_order(cue: Reliance) -> tuple[bool, bool, float, float]:
    """Sort shortcuts first and cues with no finding last, and within those by cost and then by gap."""
    cost = round(cue.cost.value, 1) if cue.cost else 0
    if cue.is_trigger:  # it costs accuracy already, wherever it occurs
        cost = cue.train_coverage * cue.size
    return not cue.is_shortcut, cue.status in NO_FINDING_STATUSES, -cost, -cue.size


def _reliance(measurement: Measurement, discovery: Discovery, is_accepted: bool) -> Reliance:
    """Return the audit's line for one cue. `is_accepted` says that one of the user's rulings covers it."""
    candidate = measurement.candidate
    contrast = measurement.contrast
    target = contrast.target
    responses = discovery.responses
    count, group = contrast.smallest_group
    row_shortage = f"It needs {MIN_GROUP} {group}, and has {count}." if count < MIN_GROUP else None
    before = (discovery.counterparts or {}).get(target.id)
    status, reason = POLICY.judge(measurement.effect, candidate.evidence, row_shortage, is_accepted, before)
    choose_examples = _edited_examples if target.is_edited else _unedited_examples
    mistakes = () if target.is_edited else _mistakes(contrast, responses)
    if candidate.evidence.is_trigger:
        mistakes = _mistakes(Contrast(target, target.marked(responses.rows)), responses)
    cue = Reliance(
        **vars(measurement.effect),
        status=status,
        reason=reason,
        label=candidate.label if candidate.label in target.sides else target.sides[0],
        cue=target.spec,
        terms=tuple(map(display_form, target.cue.terms_to_report(discovery.corpora.data))),
        predicts_label_in_train=candidate.predicts_label_in_train,
        train_coverage=float(candidate.has_cue.mean()),
        evidence=candidate.evidence,
        baseline_gap=_baseline_gap(before, measurement.effect),
        examples=choose_examples(contrast, responses),
        mistakes=mistakes,
    )
    return cue if discovery.counterparts is None else replace(cue, change=POLICY.change_since(before, cue))


def _baseline_gap(before: Reliance | None, now: Effect) -> Estimate | None:
    """Return the cue's gap in the baseline, if possible as it was measured in the same way as now."""
    if not before:
        return None
    return before.edit_gap if now.edited and before.edit_gap else before.gap


def _edited_examples(contrast: Contrast, responses: Responses) -> Examples:
    """Return a few texts with and without the cue, preferring short ones that the edit made go wrong."""
    present = contrast.rows.filter("cue")
    absent = contrast.rows.filter(cue=False)
    is_unchanged = responses.predicted(present) == responses.predicted(absent)
    is_harmless = responses.correct(present) | ~responses.correct(absent)
    rough_lengths = np.array([len(str(texts)) // 100 for texts in texts_in(present)])
    best = np.lexsort((rough_lengths, is_harmless, is_unchanged))[:EXAMPLES]  # the last key counts most
    with_cue = _describe(present[best], contrast, responses)
    without_cue = _describe(absent[best], contrast, responses)
    return tuple(
        example | {"without": other["with"], "prediction_without": other["prediction_with"]}
        for example, other in zip(with_cue, without_cue, strict=True)
    )


def _unedited_examples(contrast: Contrast, responses: Responses) -> Examples:
    """Return rows that plainly have the cue, each beside a row of the same side that plainly lacks it."""
    rows = contrast.rows.with_columns(degree=contrast.target.cue.degree(contrast.rows))
    examples = []
    for side, count in ((True, EXAMPLES - 1), (False, 1)):
        ascending = rows.filter(side=side).sort("degree", maintain_order=True)
        with_cue = _describe(ascending.filter("cue").reverse().head(count), contrast, responses)
        without_cue = _describe(ascending.filter(cue=False).head(count), contrast, responses)
        for example, other in zip(with_cue, without_cue, strict=False):
            counterpart = {
                "row_without": other["row"],
                "label_without": other["label"],
                "without": other["with"],
                "prediction_without": other["prediction_with"],
            }
            examples.append(example | counterpart)
    return tuple(examples)


def _mistakes(contrast: Contrast, responses: Responses) -> Examples:
    """Return a few rows in which the cue points at the wrong label, and that the model gets wrong."""
    misleading = contrast.rows.filter(cue=True, side=False)
    wrong = misleading.filter(~responses.correct(misleading))
    return _describe(wrong.head(EXAMPLES), contrast, responses)


def _describe(rows: pl.DataFrame, contrast: Contrast, responses: Responses) -> Examples:
    """Return the rows as audit.json quotes them. `spans` say where in the texts the cue shows."""
    answers = responses.predicted(rows)
    return tuple(
        {
            "row": row,
            "label": label,
            "with": [text for text in texts if text],
            "spans": contrast.target.cue.highlights(*texts),
            "prediction_with": responses.model.predictor.labels[answer],
        }
        for row, label, texts, answer in zip(rows["row"], rows["label"], texts_in(rows), answers, strict=True)
    )
