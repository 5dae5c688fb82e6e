"""The `compare` command: two models, A and B, scored on the same rows and cues.

It proves a repair that the user has made with their own code, and it can gate a new model against an old one.
A cue's *gap* is how much more accurate a model is where the cue points at the true label than where it points
away from it. The comparison *fails* if B's gap is surely larger than A's by more than a limit.
"""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from shortcut_probe.auditing.reading.inputs import (
    Inputs,
    describe_task,
    prepare_inputs,
    read_files,
    reread_with_model_labels,
)
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.contrasts import USUAL_FORM, WordEvidence
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect
from shortcut_probe.errors import UserError, prefix_errors
from shortcut_probe.files import write_json
from shortcut_probe.models.answer_store import open_answer_store
from shortcut_probe.models.caching import CachedPredictor, with_current_answers
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.proof.evaluation import build_evaluation
from shortcut_probe.repairing.proof.scores import ModelScores, model_scores, side_by_side, table_lines
from shortcut_probe.repairing.targets import find_targets
from shortcut_probe.report.results import Result, printable
from shortcut_probe.report.templates import template
from shortcut_probe.stats import Estimate
from shortcut_probe.version import __version__

REPORT = "compare.html"
RESULT = "compare.json"


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Result):
    """Two models' scores. The attributes are the keys of compare.json, as in docs/repair-reference.md."""

    format_version: int = 1
    version: str
    models: dict[str, str]
    sentence: str
    cues: list[str]
    a: ModelScores
    b: ModelScores
    difference: ModelScores  # B minus A
    notes: list[str]
    doubts: list[str] = field(default_factory=list)  # the reasons why B's audit is inconclusive
    fail_above: float | None = None

    def failing(self, fail_above: float | None = None) -> list[Effect]:
        """Return B's cues whose gap is surely over `fail_above` points larger than A's.

        By default, the limit is the one that the comparison was given, or else 0.
        """
        if fail_above is None:
            fail_above = self.fail_above or 0
        limit = max(fail_above, 0)
        # A sure change may also be a gap that has shrunk, so B's own gap must be sure, and the larger one.
        return [
            b
            for a, b, change in zip(self.a.cues, self.b.cues, self.difference.cues, strict=True)
            if b.form == USUAL_FORM and min(b.sure_size, change.sure_size, b.size - a.size) > limit
        ]

    def exit_code(self, fail_above: float | None = None) -> int:
        """Return 1 for a failing cue, 3 if B's audit has doubts, and otherwise 0."""
        if self.failing(fail_above):
            return 1
        return 3 if self.doubts else 0

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write compare.json and compare.html."""
        with OutputFolder(folder).replacing(REPORT, RESULT) as staged:
            write_json(staged / RESULT, self.to_dict())
            (staged / REPORT).write_text(self._page(is_whole_page=True), encoding="utf-8")

    def _page(self, is_whole_page: bool) -> str:
        """Render the report, either as a file of its own or as a part of a notebook."""
        extra = {"table": side_by_side(self.a, self.b, self.difference), "is_whole_page": is_whole_page}
        return template("repairing/comparison.html").render(self.to_dict() | extra)

    def _repr_html_(self) -> str:
        return self._page(is_whole_page=False)

    def __repr__(self) -> str:
        headings = [f"On {self.a.in_distribution.rows:,} rows", "A", "B", "B minus A"]
        table = table_lines(side_by_side(self.a, self.b, self.difference), headings)
        lines = [self.sentence, f"A: {self.models['a']}", f"B: {self.models['b']}", "", *table]
        return "\n".join(map(printable, lines))


class _ComparedModel(NamedTuple):
    request: Request
    model: CachedPredictor
    inputs: Inputs  # with this model's own names for the labels


def run_comparison(request: Request, other: Any) -> Comparison:
    """Compare the request's model, A, with `other`, B. The cues default to the shortcuts of either."""
    files = read_files(request)
    for spec in request.cues:  # a mistyped cue is refused before the models are loaded
        parse_cue(spec, len(files["data"].text_columns) > 1)
    out = OutputFolder(request.out) if request.out else None
    if out:
        input_names = [model_name(request.model), model_name(other), *(file.name for file in files.values())]
        out.require_apart([REPORT, RESULT], input_names)
        out.require_free(REPORT, RESULT)
    with out.locked() if out else nullcontext():
        store = open_answer_store(request.out)
        other_request = replace(request, model=other)
        first = _open(request, files, out)
        second = _open(other_request, files, out)
        files = reread_with_model_labels(request, files, [*first.labels, *second.labels])
        a = _with_inputs(request, files, CachedPredictor(first, store))
        b = _with_inputs(other_request, files, CachedPredictor(second, store, "second"))
        result = with_current_answers(lambda: _compare(a, b, files))
        a.model.finish()
        b.model.finish()
        if request.out:
            result.save(request.out)
    return result


def _open(request: Request, files: dict[str, LabelledFile], out: OutputFolder | None) -> Predictor:
    """Open the request's model. An error says which of the two models it is about."""
    state = out.state if out else None
    with prefix_errors(model_name(request.model)):
        return open_predictor(request.model, request.model_options, describe_task(request, files), state)


def _with_inputs(request: Request, files: dict[str, LabelledFile], model: CachedPredictor) -> _ComparedModel:
    """Match the files' labels to the model's. --labels is dropped if it does not fit this model."""
    with prefix_errors(model_name(request.model)):
        try:
            inputs = prepare_inputs(request, files, model.predictor.labels)
        except UserError:  # --labels may be meant for the other model only
            request = replace(request, labels={})
            inputs = prepare_inputs(request, files, model.predictor.labels)
    return _ComparedModel(request, model, inputs)


def _compare(a: _ComparedModel, b: _ComparedModel, files: dict[str, LabelledFile]) -> Comparison:
    """Audit both models unless the user has named the cues, and score them on A's rows."""
    request = a.request
    rows = a.inputs.data
    audits: dict[str, AuditResult] = {}
    if not request.cues:
        audits["A"] = audit_model(request, files, a.model, should_diagnose=False)
        # With A as its baseline, B's audit asks only about a costly cue that A lacks.
        audits["B"] = audit_model(
            replace(b.request, baseline=audits["A"]), files, b.model, should_diagnose=False
        )
    targets = find_targets(request, [*audits.values()], a.inputs)
    predictors = [a.model.predictor, b.model.predictor]
    evidence = WordEvidence(rows, Corpus(a.inputs.train.rows))
    evaluation = build_evaluation(rows, targets, predictors, with_other_forms=True, evidence=evidence)

    labels_in_b = dict(zip(rows["label"], b.inputs.data["label"], strict=True))
    responses_a = Responses(a.model, rows, request.seed)
    responses_b = Responses(b.model, rows, request.seed, labels_in_b)
    tests = max(len(targets), 1)
    result = Comparison(
        version=__version__,
        models={"a": model_name(request.model), "b": model_name(b.request.model)},
        sentence="",
        cues=[target.spec for target in targets],
        a=model_scores(evaluation, responses_a, tests=tests),
        b=model_scores(evaluation, responses_b, tests=tests),
        difference=model_scores(evaluation, responses_b, responses_a, tests),
        notes=[
            *a.inputs.notes,
            *(f"{name}: {doubt}" for name, audit in audits.items() for doubt in audit.doubts),
            *(f"A: {note}" for note in a.model.notes()),
            *(f"B: {note}" for note in b.model.notes()),
        ],
        doubts=audits["B"].doubts if audits else files["data"].doubts,
        fail_above=request.fail_above,
    )
    return replace(result, sentence=" ".join(_sentences(result)))


def _sentences(result: Comparison) -> Iterator[str]:
    """Yield the headline. If the comparison is a gate, it opens with whether B has passed."""
    if result.fail_above is not None:
        too_large = f"is surely over {result.fail_above:g} points larger in B"
        failing = result.failing()
        if failing:
            yield f"Failed: a gap ({failing[0].name}) {too_large}."
        elif result.doubts:
            yield f"Not passed: the audit of B is inconclusive. {result.doubts[0]}"
        else:
            yield f"Passed: no gap {too_large}."
    yield f"On the rows as they are, {_which_is_better(result.difference.in_distribution)}."
    if result.difference.worst_group:
        yield f"In the worst group, {_which_is_better(result.difference.worst_group)}."
        yield f"The largest gap is {result.a.largest_gap:.0f} for A and {result.b.largest_gap:.0f} for B."
    else:
        yield "The audit found no shortcut in either, so no cue was compared. Name one with --cue."


def _which_is_better(b_minus_a: Estimate) -> str:
    if b_minus_a.low <= 0 <= b_minus_a.high:
        return "neither model is clearly better"
    better = "B" if b_minus_a.value > 0 else "A"
    return f"{better} is better, by {abs(b_minus_a.value):.1f} points"
