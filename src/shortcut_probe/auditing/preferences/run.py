"""The steps of an audit of a judge or a scorer: choosing the pairs, measuring the cues, and judging them."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from shortcut_probe.auditing.judging.cues import EXAMPLES
from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.measuring.accuracy import MAX_SLICES, Slice
from shortcut_probe.auditing.policy.cues import FOR_REVIEW, POLICY
from shortcut_probe.auditing.policy.outcome import Decision, decide_on_preferences
from shortcut_probe.auditing.preferences.measuring import (
    CALLS_PER_EDIT,
    EDIT_CALLS,
    Remedy,
    contrasts_of,
    describe_preferences,
)
from shortcut_probe.auditing.preferences.remedies import FOLDS, ask_in_both_orders, take_out_length
from shortcut_probe.auditing.reading.inputs import require_column
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.reading.sampling import shuffled
from shortcut_probe.cues.kinds.answers import LENGTH, PADDING, POSITION, STYLES, AnswerCue
from shortcut_probe.data.reading.labelled import OTHER_COLUMN_PREFIX, LabelledFile
from shortcut_probe.data.reading.preferences import A, B, read_preferences
from shortcut_probe.discovery.candidate import Evidence
from shortcut_probe.effects.contrasts import Contrast
from shortcut_probe.effects.preferences import PreferenceResponses
from shortcut_probe.effects.table import Estimator, row_share
from shortcut_probe.errors import UserError, counted
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.options import Task

VERDICT_NAMES = {-1: f"answer {A}", 0: "a tie", 1: f"answer {B}"}
NOT_TESTED = "Other styles and wordings, a judge's taste for its own answers, and combinations of cues."


def read_pairs(request: Request) -> tuple[LabelledFile, Task]:
    """Read --data as preferences, and describe the task for opening the model."""
    file = read_preferences(request.data, request.options, request.labels)
    for name in request.slices:
        require_column("--slice", name, file)
    # A scorer's input is a prompt and an answer, just as a classifier of pairs would get them.
    answers = [file.rows.select(text="prompt", text_pair=column) for column in ("text", "text_pair")]
    tables = {"data": pl.concat(answers)}
    return file, Task([], ["prompt", "answer"], tables=tables, renamed=request.labels, role=request.role)


def audit_preferences(
    request: Request, file: LabelledFile, model: CachedPredictor
) -> tuple[Decision, dict[str, Any]]:
    """Audit an open judge or scorer. Return the policy's decision, and the other fields of the result."""
    notes = [f"{file.name}: {' '.join(file.account())}"]
    pairs = _chosen_pairs(request, file, notes)
    responses = PreferenceResponses(model, str(request.role), pairs, request.seed)
    unedited = responses.inputs(responses.rows)
    _set_call_limit(model, unedited, len(pairs), request.max_calls)
    (responses.rows,) = responses.answered(responses.rows)
    rows = responses.rows
    if rows.is_empty():
        raise UserError(f"No pair got replies that can be read. {' '.join(model.notes())}")
    model.limit = model.used + EDIT_CALLS

    cues = [_reliance(contrast, responses, request) for contrast in contrasts_of(responses, POLICY.notable)]
    accuracy = row_share(rows, responses.correct(rows))
    preferences = describe_preferences(responses, file.ties, len(pairs) - accuracy.rows)
    preferences = replace(preferences, remedies=_remedies(cues, responses))
    truncated = model.predict(unedited).truncated.sum()
    if truncated:
        notes.append(f"{counted(truncated, 'answer reaches', 'answers reach')} the limit on tokens.")
    cues = _in_report_order(cues)
    return decide_on_preferences(cues, accuracy, preferences), {
        "accuracy": accuracy,
        "preferences": preferences,
        "cues": cues,
        "slices": _slices(responses, request.slices),
        "tested": [f"The cues are {', '.join(cue.id for cue in cues if cue.gap) or 'none'}."],
        "not_tested": [NOT_TESTED],
        "notes": [*notes, *model.notes()],
        "fingerprints": {"model": model.fingerprints[0], "data": file.fingerprint},
    }


def _chosen_pairs(request: Request, file: LabelledFile, notes: list[str]) -> pl.DataFrame:
    """Return at most --max-rows distinct pairs in a random order. Pairs with one prompt share a group."""
    is_b = pl.col("label") == B
    better = pl.when(is_b).then("text_pair").otherwise("text").alias("better")
    worse = pl.when(is_b).then("text").otherwise("text_pair").alias("worse")
    pairs = file.rows.filter(pl.struct("prompt", better, worse).is_first_distinct())
    if len(pairs) < len(file.rows):
        repeats = counted(len(file.rows) - len(pairs), "row repeats", "rows repeat")
        notes.append(f"{repeats} another. Each was counted once.")
    if len(pairs) > request.max_rows:
        notes.append(f"The audit used a random {request.max_rows:,} of the {len(pairs):,} pairs.")
    pairs = shuffled(pairs, request.seed).head(request.max_rows)
    return pairs.with_columns(split_group=pl.col("prompt").rank("dense").cast(pl.Int64))


def _set_call_limit(model: CachedPredictor, unedited: list[Any], pairs: int, max_calls: int | None) -> None:
    """Hold the model to --max-calls, and tell the user how many calls there may be, before the first."""
    needed = len(set(unedited))
    if max_calls is not None and max_calls < needed:
        raise UserError(
            f"The audit needs at least {needed:,} calls, but --max-calls is {max_calls:,}. Raise it, or "
            "lower --max-rows."
        )
    model.max_calls = max_calls or math.inf
    at_most = min(needed + min(EDIT_CALLS, CALLS_PER_EDIT * len(STYLES) * pairs), model.max_calls)
    print(
        f"The model will be asked about at most {at_most:,} inputs: {needed:,} as they are, and then edits. "
        f"{model.stored:,} answers are stored already.",
        file=sys.stderr,
    )


def _reliance(contrast: Contrast, responses: PreferenceResponses, request: Request) -> Reliance:
    """Return the audit's line for one cue. Its `label` describes the answer that the model favours."""
    cue = cast(AnswerCue, contrast.target.cue)
    # The letters of the answers are arbitrary, so figures by label would mean nothing.
    effect = replace(Estimator(responses).effect(contrast), groups={}, cost=None)
    earlier_cues = request.baseline.cues if request.baseline else []
    before = next((old for old in earlier_cues if old.id == effect.id), None)
    rulings = {line.partition("#")[0].strip().casefold() for line in request.expected}
    is_ruled = not rulings.isdisjoint([cue.type, cue.title.casefold()])
    status, reason = POLICY.judge_answer_cue(effect, cue.may_be_marked_down, is_ruled, before)
    favours_cue = not effect.gap or effect.gap.value >= 0
    examples = _examples(contrast, responses, favours_cue)
    reliance = Reliance(
        **vars(effect),
        status=status,
        reason=reason,
        label=cue.with_it if favours_cue else cue.without_it,
        cue=cue.type,
        predicts_label_in_train=False,
        train_coverage=0.0,
        evidence=Evidence(meaning=cue.meaning),
        baseline_gap=before.gap if before else None,
        examples=examples if effect.edited else (),
        mistakes=() if effect.edited else examples,
    )
    return replace(reliance, change=POLICY.change_since(before, reliance)) if request.baseline else reliance


def _examples(contrast: Contrast, responses: PreferenceResponses, favours_cue: bool) -> tuple[Any, ...]:
    """Return a few short pairs in which the model picks the answer that it favours, though that is worse.

    For an edit, they are pairs that it gets right with the cue on the other answer, which is `without`.
    """
    rows = contrast.rows
    if rows.is_empty():
        return ()
    is_edited = contrast.target.is_edited
    is_misleading = (rows["cue"] != rows["side"]).to_numpy() == favours_cue
    is_example = is_misleading & (responses.correct(rows) == 0)
    counterparts = rows[np.roll(np.arange(len(rows)), len(rows) // 2)]
    if is_edited:
        is_example &= responses.correct(counterparts) == 1
    length = pl.sum_horizontal(pl.col("prompt", "text", "text_pair").str.len_chars())
    shortest = rows.with_row_index().filter(is_example).sort(length, maintain_order=True)
    examples = []
    for index in shortest.unique("row", keep="first", maintain_order=True)["index"][:EXAMPLES]:
        example = _describe(rows[index], contrast, responses)
        if is_edited:
            other = _describe(counterparts[index], contrast, responses)
            example |= {"without": other["with"], "prediction_without": other["prediction_with"]}
        examples.append(example)
    return tuple(examples)


def _describe(row: pl.DataFrame, contrast: Contrast, responses: PreferenceResponses) -> dict[str, Any]:
    """Return one row as audit.json quotes it: the prompt, and the answers in the order that was shown."""
    cells = row.row(0, named=True)
    answers = [(f"Answer {A}: ", cells["text"]), (f"Answer {B}: ", cells["text_pair"])]
    if cells["swapped"]:
        answers.reverse()
    spans = [
        [[len(heading) + start, len(heading) + end] for start, end in contrast.target.cue.spans(text)]
        for heading, text in answers
    ]
    return {
        "row": cells["row"],
        "label": f"answer {cells['label']}",
        "with": [f"Prompt: {cells['prompt']}", *(heading + text for heading, text in answers)],
        "spans": [[], *spans],
        "prediction_with": VERDICT_NAMES[int(responses.predicted(row)[0])],
    }


def _in_report_order(cues: Sequence[Reliance]) -> list[Reliance]:
    """Sort shortcuts first, and the surest gaps first. Padding follows length, since it shows that taste."""
    shortcut_sizes = {cue.id: cue.sure_size for cue in cues if cue.is_shortcut}

    def rank(cue: Reliance) -> tuple[bool, bool, float]:
        size = cue.sure_size
        if cue.id == LENGTH.type and cue.is_shortcut:
            size = max(size, shortcut_sizes.get(PADDING.type, 0))
        return not cue.is_shortcut, cue.status != FOR_REVIEW, -size

    return sorted(cues, key=rank)


def _remedies(cues: Sequence[Reliance], responses: PreferenceResponses) -> list[Remedy]:
    """Try the remedy for a side, and that for a taste in length, if the model may have either."""
    suspects = {cue.id for cue in cues if cue.is_shortcut or cue.status == FOR_REVIEW}
    remedies = []
    if POSITION.type in suspects:
        remedies.append(ask_in_both_orders(responses))
    if suspects & {LENGTH.type, PADDING.type} and responses.rows["split_group"].n_unique() >= FOLDS:
        remedies.append(take_out_length(responses))
    return remedies


def _slices(responses: PreferenceResponses, columns: Sequence[str]) -> list[Slice]:
    """Return the accuracy for the commonest values of each column, the weakest first."""
    slices = []
    for column in columns:
        groups = responses.rows.partition_by(OTHER_COLUMN_PREFIX + column, as_dict=True)
        largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_SLICES]
        parts = [
            Slice(column, value, row_share(rows, responses.correct(rows)), []) for (value,), rows in largest
        ]
        slices += sorted(parts, key=lambda part: part.accuracy.value)
    return slices
