"""Two models on the same rows and cues."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from shortcut_probe import __version__
from shortcut_probe.auditing.inputs import Inputs, prepare, read_files, task_of, with_every_class
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.contrasts import USUAL
from shortcut_probe.effects.ease import Ease
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect
from shortcut_probe.errors import UserError, about
from shortcut_probe.files import write_json
from shortcut_probe.models.answer_store import store_in
from shortcut_probe.models.caching import CachedPredictor, with_current_answers
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.evaluation import Evaluation
from shortcut_probe.repairing.scores import ModelScores
from shortcut_probe.repairing.tables import as_text, side_by_side
from shortcut_probe.repairing.targets import find_targets
from shortcut_probe.report.results import Result, printable
from shortcut_probe.report.templates import template
from shortcut_probe.stats import Estimate

REPORT, RESULT = "compare.html", "compare.json"
Opened = tuple[Request, CachedPredictor, Inputs]


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Result):
    """The attributes are the keys of compare.json, which docs/repair-reference.md explains."""

    format_version: int = 1
    version: str
    models: dict[str, str]
    sentence: str
    cues: list[str]
    a: ModelScores
    b: ModelScores
    difference: ModelScores  # B minus A
    notes: list[str]
    doubts: list[str] = field(default_factory=list)  # of B's audit
    fail_above: float | None = None

    def failing(self, fail_above: float | None = None) -> list[Effect]:
        """B's cues whose gap is surely over `fail_above` points larger than A's."""
        limit = max((self.fail_above or 0) if fail_above is None else fail_above, 0)
        return [
            b
            for a, b, change in zip(self.a.cues, self.b.cues, self.difference.cues, strict=True)
            if b.form == USUAL and min(b.least, change.least, b.size - a.size) > limit
        ]

    def exit_code(self, fail_above: float | None = None) -> int:
        """1 for a failing cue, 3 if B's audit has doubts, and else 0."""
        return 1 if self.failing(fail_above) else 3 if self.doubts else 0

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write compare.json and compare.html."""
        with OutputFolder(folder).replacing(REPORT, RESULT) as staged:
            write_json(staged / RESULT, self.to_dict())
            (staged / REPORT).write_text(self._page(is_whole_page=True), encoding="utf-8")

    def _page(self, is_whole_page: bool) -> str:
        extra = {"table": side_by_side(self.a, self.b, self.difference), "is_whole_page": is_whole_page}
        return template("repairing/comparison.html").render(self.to_dict() | extra)

    def _repr_html_(self) -> str:
        return self._page(is_whole_page=False)

    def __repr__(self) -> str:
        headings = [f"On {self.a.in_distribution.rows:,} rows", "A", "B", "B minus A"]
        table = as_text(side_by_side(self.a, self.b, self.difference), headings)
        return "\n".join(
            map(printable, [self.sentence, f"A: {self.models['a']}", f"B: {self.models['b']}", "", *table])
        )


def run_comparison(request: Request, other: Any) -> Comparison:
    """`request` names the first model. Without named cues, the shortcuts of either are compared."""
    files = read_files(request)
    for spec in request.cues:
        parse_cue(spec, len(files["data"].text_columns) > 1)
    out = request.out and OutputFolder(request.out)
    if out:
        names = [model_name(request.model), model_name(other), *(file.name for file in files.values())]
        out.require_apart([REPORT, RESULT], names)
        out.require_free(REPORT, RESULT)
    with out.locked() if out else nullcontext():
        store = store_in(request.out)
        requests = [request, replace(request, model=other)]
        predictors = [_predictor(own, files) for own in requests]
        files = with_every_class(request, files, [*predictors[0].labels, *predictors[1].labels])
        opened = [
            _opened(own, files, CachedPredictor(predictor, store, role))
            for own, predictor, role in zip(requests, predictors, ("", "second"), strict=True)
        ]
        result = with_current_answers(lambda: _compared(opened, files))
        for _, model, _ in opened:
            model.finish()
        if request.out:
            result.save(request.out)
    return result


def _compared(opened: Sequence[Opened], files: dict[str, LabelledFile]) -> Comparison:
    (request, first, inputs), (other, second, theirs) = opened
    audits: list[AuditResult] = []
    for own, model, _ in [] if request.cues else opened:  # B is asked only about a costly cue that A lacks
        audits.append(audit_model(replace(own, baseline=audits[0]) if audits else own, files, model, False))
    targets = find_targets(request, audits, inputs)
    predictors, ease = [first.predictor, second.predictor], Ease(inputs.data, Corpus(inputs.train.rows))
    evaluation = Evaluation.of(inputs.data, targets, predictors, unseen_forms=True, ease=ease)
    names = dict(zip(inputs.data["label"], theirs.data["label"], strict=True))
    a, b = Responses(first, inputs.data, request.seed), Responses(second, inputs.data, request.seed, names)
    *scores, difference = (
        ModelScores.of(evaluation, model, before, max(len(targets), 1))
        for model, before in ((a, None), (b, None), (b, a))
    )
    result = Comparison(
        version=__version__,
        models={"a": model_name(request.model), "b": model_name(other.model)},
        sentence=" ".join(_sentences(scores, difference)),
        cues=[target.spec for target in targets],
        a=scores[0],
        b=scores[1],
        difference=difference,
        notes=[
            *inputs.notes,
            *(f"{'AB'[n]}: {doubt}" for n, audit in enumerate(audits) for doubt in audit.doubts),
            *(f"{name}: {note}" for name, model in (("A", first), ("B", second)) for note in model.notes()),
        ],
        doubts=audits[1].doubts if audits else files["data"].doubts,
        fail_above=request.fail_above,
    )
    return replace(result, sentence=_gate(result) + result.sentence)


def _gate(result: Comparison) -> str:
    if result.fail_above is None:
        return ""
    if failing := result.failing():
        return f"Failed: a gap ({failing[0].name}) is surely over {result.fail_above:g} points larger in B. "
    if result.doubts:
        return f"Not passed: the audit of B is inconclusive. {result.doubts[0]} "
    return f"Passed: no gap is surely over {result.fail_above:g} points larger in B. "


def _predictor(request: Request, files: dict[str, LabelledFile]) -> Predictor:
    memo = request.out and OutputFolder(request.out).state
    with about(model_name(request.model)):
        return open_predictor(request.model, request.model_options, task_of(request, files), memo)


def _opened(request: Request, files: dict[str, LabelledFile], model: CachedPredictor) -> Opened:
    """--labels may be meant for only one of the models."""
    with about(model_name(request.model)):
        try:
            return request, model, prepare(request, files, model.predictor.labels)
        except UserError:
            request = replace(request, labels={})
            return request, model, prepare(request, files, model.predictor.labels)


def _sentences(scores: Sequence[ModelScores], difference: ModelScores) -> Iterator[str]:
    def which(figure: Estimate) -> str:
        if figure.low <= 0 <= figure.high:
            return "neither model is clearly better"
        return f"{'B' if figure.value > 0 else 'A'} is better, by {abs(figure.value):.1f} points"

    yield f"On the rows as they are, {which(difference.in_distribution)}."
    if difference.worst_group:
        a, b = (max(cue.size for cue in own.cues if cue.form == USUAL) for own in scores)
        yield f"In the worst group, {which(difference.worst_group)}."
        yield f"The largest gap is {a:.0f} for A and {b:.0f} for B."
    else:
        yield "The audit found no shortcut in either, so no cue was compared. Name one with --cue."
