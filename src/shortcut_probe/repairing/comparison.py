"""Two models on the same rows and cues."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shortcut_probe import __version__
from shortcut_probe.auditing.inputs import Inputs, prepare, read_files, task_of
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.errors import UserError, about
from shortcut_probe.files import atomic, write_json
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.repairing.culprits import find_culprits
from shortcut_probe.repairing.exam import USUAL, set_exam
from shortcut_probe.repairing.scores import ModelScores, Sitting
from shortcut_probe.repairing.tables import as_text, side_by_side
from shortcut_probe.report.results import Result, printable
from shortcut_probe.report.templates import template
from shortcut_probe.stats import Estimate


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Result):
    """The attributes are the keys of compare.json, which docs/repair.md explains."""

    format_version: int = 1
    version: str
    models: dict[str, str]
    sentence: str
    cues: list[str]
    a: ModelScores
    b: ModelScores
    difference: ModelScores  # B minus A
    notes: list[str]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write compare.json and compare.html."""
        write_json(Path(folder) / "compare.json", self.to_dict())
        with atomic(Path(folder) / "compare.html") as partial:
            partial.write_text(self._page(is_whole_page=True), encoding="utf-8")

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
    opened = [_opened(replace(request, model=model), files) for model in (request.model, other)]
    (_, first, inputs), (_, second, theirs) = opened
    audits = (
        [] if request.cues else [audit_model(own, files, model, diagnose=False) for own, model, _ in opened]
    )
    culprits = find_culprits(request.cues, audits, inputs, request.kinds)
    exam = set_exam(inputs.data, culprits, [first.predictor, second.predictor], unseen_forms=True)
    names = dict(zip(inputs.data["label"], theirs.data["label"], strict=True))
    a, b = Sitting(exam, first), Sitting(exam, second, names)
    scores, difference = (a.scores(), b.scores()), b.change_from(a)
    result = Comparison(
        version=__version__,
        models={"a": model_name(request.model), "b": model_name(other)},
        sentence=" ".join(_sentences(scores, difference)),
        cues=[culprit.spec for culprit in culprits],
        a=scores[0],
        b=scores[1],
        difference=difference,
        notes=[
            *inputs.notes,
            *(f"{'AB'[n]}: {doubt}" for n, audit in enumerate(audits) for doubt in audit.doubts),
        ],
    )
    first.finish()
    second.finish()
    if request.out:
        result.save(request.out)
    return result


def _opened(request: Request, files: dict[str, LabelledFile]) -> tuple[Request, CachedPredictor, Inputs]:
    """--labels may be meant for only one of the models."""
    cache = request.out and request.out / "cache"
    with about(model_name(request.model)):
        predictor = open_predictor(request.model, request.model_options, task_of(request, files), cache)
        model = CachedPredictor(predictor, cache and cache / "predictions")
        try:
            return request, model, prepare(request, files, predictor.labels)
        except UserError:
            request = replace(request, labels={})
            return request, model, prepare(request, files, predictor.labels)


def _sentences(scores: Sequence[ModelScores], difference: ModelScores) -> Iterator[str]:
    def which(figure: Estimate) -> str:
        if figure.low <= 0 <= figure.high:
            return "neither model is clearly better"
        return f"{'B' if figure.value > 0 else 'A'} is better, by {abs(figure.value):.1f} points"

    yield f"On the rows as they are, {which(difference.in_distribution)}."
    if difference.worst_group:
        a, b = (max(abs(cue.gap.value) for cue in own.cues if cue.form == USUAL) for own in scores)
        yield f"In the worst group, {which(difference.worst_group)}."
        yield f"The largest gap is {a:.0f} for A and {b:.0f} for B."
    else:
        yield "The audit found no shortcut in either, so no cue was compared. Name one with --cue."
