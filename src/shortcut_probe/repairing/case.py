"""The heart of a repair: make the best model that the steps allow, and put it to the test.

`run` has by now read the files, chosen the *targets* (the cues to repair) and split the rows. Here the
*steps*, which are the ways of making a new model, are tried on the training rows. A winner is chosen on the
validation rows, scored against the original on the test rows, and audited afresh.
"""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from shortcut_probe.auditing.reading.inputs import Inputs
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import ALIKE_CORRELATION
from shortcut_probe.discovery.links import correlation
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.backends.answers import OTHER_ANSWER
from shortcut_probe.models.caching import CachedPredictor, digest
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.choice import StepSearch, best_candidate, measure_bars, say
from shortcut_probe.repairing.corrected import CODE_FOR_WEIGHTED_ROWS
from shortcut_probe.repairing.criteria import Bars, is_better
from shortcut_probe.repairing.options import RepairOptions
from shortcut_probe.repairing.proof.conclusion import Conclusion, gain_in_production
from shortcut_probe.repairing.proof.evaluation import Evaluation, build_evaluation
from shortcut_probe.repairing.proof.scores import model_scores, scored_texts
from shortcut_probe.repairing.result import (
    AUDIT_AFTER,
    INCONCLUSIVE,
    MODEL,
    NOT_REPAIRED,
    PIPELINE,
    REPAIRED,
    SCORED,
    TRAIN,
    WEIGHTED,
    CandidateModel,
    Findings,
    RepairResult,
)
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.repairing.steps.planner import Planner
from shortcut_probe.repairing.steps.refittable import as_refittable
from shortcut_probe.repairing.steps.sklearn_steps import PipelinePlanner
from shortcut_probe.repairing.steps.trainable import is_multi_label, trainable_base, trainable_copy
from shortcut_probe.version import __version__

WORK = "work"  # in the output's hidden folder. It holds the candidates until the repair has finished.
PRODUCTION_ROLES = ("unlabelled", "labelled")  # the files that come from production
TRAIN_IT_YOURSELF = (
    f"Train with your own code, and check the result with `shortcut-probe compare`. {TRAIN} is ready to "
    f"train on. {WEIGHTED} has each row once, with a group and a weight, which these lines use:"
)


class _StepChoice(NamedTuple):
    findings: Findings  # the candidates, and the bars that they were held against
    winner: CandidateModel | None = None
    folder: Path = Path()  # holds the winner's model
    failure: str = ""  # a sentence on why there is no winner


@dataclass
class RepairCase:
    """One model to repair, with all that the user said about it and the ways in which it can be trained."""

    request: Request
    options: RepairOptions
    inputs: Inputs
    model: CachedPredictor
    out: OutputFolder
    missing_inputs: Sequence[str] = ()  # a sentence on each input that the audit needed and the repair lacks

    def __post_init__(self) -> None:
        predictor = self.model.predictor
        base = self.options.base
        self.labels = [label for label in predictor.labels if label != OTHER_ANSWER]
        foreign = set(self.inputs.train.labels) - set(self.labels)
        if foreign:
            raise UserError(
                f"{self.inputs.train.name} has the label {min(foreign)}, which is not one of the model's. A "
                "repair needs training rows with the model's own labels."
            )
        if base and is_multi_label(predictor):
            raise UserError(
                "This is a multi-label model, and training --base on one label would lose the others. Leave "
                "--base out."
            )
        # Each of these is None if the model cannot be trained in that way.
        self.copy = trainable_copy(predictor)
        self.base = trainable_base(base, predictor, self.labels, self.request.model_options) if base else None
        self.pipeline = None if base else as_refittable(predictor, self.inputs.notes)
        self.saved_as = PIPELINE if self.pipeline else MODEL

    def key(self, targets: Sequence[Target], rows: RepairRows) -> str:
        """Return a hash of all that decides the new model. With the same key, nothing is trained again."""
        predictor = self.model.predictor
        model = predictor.identity() if predictor.is_hashed else self.model.fingerprints[0]
        base = self.base.identity if self.base else None
        specs = [target.spec for target in targets]
        tables = [table.write_json() for table in rows.tables]
        rulings = [[*self.request.expected], self.request.kinds, [*self.request.slices]]
        return digest([__version__, model, base, asdict(self.options), specs, tables, rulings]).hex()

    def repair(
        self,
        targets: Sequence[Target],
        rows: RepairRows,
        key: str,
        staged: Path,
        earlier: RepairResult | None,
    ) -> Findings:
        """Make, choose and test a new model. If it beats the original, write it to the folder `staged`.

        With an `earlier` repair of the same key, its model is judged again and nothing is trained.
        """
        predictors = [self.model.predictor]
        validation = build_evaluation(rows.validation, targets, predictors)
        test = build_evaluation(rows.test, targets, predictors, with_other_forms=True)
        if not (validation.contrasts and test.contrasts):
            sentence = "Nothing was repaired: too few rows of --data conflict with the cue to judge a repair."
            return {"outcome": INCONCLUSIVE, "sentence": sentence}

        choice = self._earlier_choice(earlier) if earlier else self._search(targets, rows, validation, key)
        winner = choice.winner
        original = Responses(self.model, test.rows, self.request.seed)
        before = model_scores(test, original)
        findings: Findings = choice.findings | {"before": before}
        if not winner:
            scored_texts(test, {"before": original}).write_parquet(staged / SCORED)
            return findings | self._not_repaired(choice.failure)

        new = Responses(self._open_candidate(choice.folder), test.rows, self.request.seed)
        after = model_scores(test, new)
        change = model_scores(test, new, original)
        findings |= {"after": after, "change": change}
        scored_texts(test, {"before": original, "after": new}).write_parquet(staged / SCORED)
        if not is_better(before, after, change, winner.has_learned_the_task):
            cause = "No step's model beat the original on the test rows, so none is offered."
            return findings | self._not_repaired(cause)

        fresh = self._audit_afresh(new.model, rows)
        fresh.write_findings(staged / AUDIT_AFTER)
        findings["saved_as"] = self.saved_as
        if self.pipeline:
            shutil.copy(choice.folder / PIPELINE, staged)
        else:
            shutil.copytree(choice.folder, staged / MODEL)
            findings["max_length"] = _record_max_length(new, staged / MODEL)

        measured = [contrast.target for contrast in test.contrasts]
        conclusion = Conclusion(
            winner,
            before,
            after,
            fresh,
            unmeasured=[target.name for target in targets if target not in measured],
            has_picked_rows=rows.test["row"].lt(0).any(),
            gain_in_production=gain_in_production(self.model, new.model, self.inputs),
            missing_inputs=self.missing_inputs,
        )
        advice = [*conclusion.advice(), *_advice_on_new_cues(targets, fresh, rows.test)]
        # Against a cue that real rows carry, some loss of accuracy is the expected price of a full repair.
        is_loss_expected = validation.unedited and conclusion.outcome == REPAIRED
        if not (is_loss_expected or Bars(**findings["bars"]).loses_nothing(winner.validation)):
            advice += self._advice_on_base("A more accurate model may come from")
        return findings | conclusion.findings() | {"advice": advice}

    def _search(
        self, targets: Sequence[Target], rows: RepairRows, validation: Evaluation, key: str
    ) -> _StepChoice:
        """Run the steps that apply, and choose among their models."""
        planner = self._planner(targets, rows)
        steps = planner.steps(self.options.steps) if planner else []
        if not (planner and steps):
            return _StepChoice({}, failure="None of the steps can train this kind of model.")
        seed = self.request.seed
        bars = measure_bars(validation, planner, seed)
        work = self.out.state / WORK / key
        search = StepSearch(steps, validation, bars, work, self._open_candidate, self.model, seed)
        search.announce(rows.train)
        candidates = search.run()
        self.inputs.notes.extend(search.failures)
        findings: Findings = {"candidates": candidates, "bars": asdict(bars)}
        winner = best_candidate(candidates)
        if winner:
            return _StepChoice(findings, winner, search.model_folder(winner.step))
        return _StepChoice(findings, failure=search.failures[0])

    def _earlier_choice(self, earlier: RepairResult) -> _StepChoice:
        """Return what a finished repair chose. Its model is still in the output folder."""
        winner = next(candidate for candidate in earlier.candidates if candidate.step == earlier.step)
        folder = self.out.path if self.pipeline else self.out.path / MODEL
        return _StepChoice({"candidates": earlier.candidates, "bars": earlier.bars}, winner, folder)

    def _planner(self, targets: Sequence[Target], rows: RepairRows) -> Planner | None:
        """Return what plans the steps for this kind of model, or None if it cannot be trained."""
        shared = (self.model, rows, self.labels, targets)
        if self.pipeline:
            return PipelinePlanner(*shared, self.pipeline)
        if not (self.model.predictor.has_head or self.base):
            return None
        from shortcut_probe.repairing.steps.network_steps import NetworkPlanner  # slow to import

        return NetworkPlanner(*shared, self.options, self.copy, self.base, self.request.seed)

    def _open_candidate(self, folder: Path) -> CachedPredictor:
        """Open the model that a step saved in the folder."""
        task = Task(self.labels, self.inputs.files["data"].text_columns)
        if self.pipeline:  # the pickle is safe, since a repair wrote it
            return CachedPredictor(open_predictor(folder / PIPELINE, ModelOptions(allow_pickle=True), task))
        given = self.request.model_options
        target = given.target if self.model.predictor.has_head else None
        options = ModelOptions(max_length=given.max_length, target=target)
        return CachedPredictor(open_predictor(str(folder), options, task))

    def _audit_afresh(self, model: CachedPredictor, rows: RepairRows) -> AuditResult:
        """Audit the new model on the held-out rows.

        The rows are as the user gave them, and not corrected, so the audit tries the old cues again as well
        as any others.
        """
        say("Auditing the new model, in case it has moved to another cue.")
        held_out = pl.concat([rows.validation, rows.test]).drop("split_group")
        files = {
            "data": replace(self.inputs.files["data"], rows=held_out),
            "train": replace(self.inputs.train, rows=rows.train.drop("split_group")),
        }
        files |= {role: file for role, file in self.inputs.files.items() if role in PRODUCTION_ROLES}
        request = replace(
            self.request, model=self.out.path / self.saved_as, out=None, labels={}, cues=(), max_calls=None
        )
        return audit_model(request, files, model, should_diagnose=False)

    def _not_repaired(self, cause: str) -> Findings:
        """Return the outcome of a repair that offers no model, with advice on what to try next."""
        return {
            "outcome": NOT_REPAIRED,
            "sentence": f"The model was not repaired. {cause}",
            "advice": [*self._advice_on_base("Try"), TRAIN_IT_YOURSELF],
            "code": CODE_FOR_WEIGHTED_ROWS,
        }

    def _advice_on_base(self, opening: str) -> Iterator[str]:
        """Suggest --base in a sentence that starts with `opening`, unless it was given or does not apply."""
        if self.base or self.pipeline or is_multi_label(self.model.predictor):
            return
        base = "the model that yours was fine-tuned from" if self.copy else "a pretrained transformers model"
        yield f"{opening} training afresh: add --base with {base}."


def _record_max_length(responses: Responses, folder: Path) -> int:
    """Return the limit on tokens that the model was scored with.

    If that limit cut a test text, it is also written to the tokenizer in the folder, so that the saved model
    gives the reported scores.
    """
    tokenizing = responses.model.predictor.tokenizing
    assert tokenizing
    if responses.model.predict(texts_in(responses.rows)).truncated.any():
        path = folder / "tokenizer_config.json"
        write_json(path, read_json(path) | {"model_max_length": tokenizing.max_length})
    return tokenizing.max_length


def _advice_on_new_cues(targets: Sequence[Target], fresh: AuditResult, test: pl.DataFrame) -> Iterator[str]:
    """Say how to run again, if the fresh audit has found shortcuts that were not among the targets."""
    known = {name for target in targets for name in (target.id, target.spec)}
    target_masks = [target.cue.detect(test) for target in targets if not target.is_edited]
    has_pairs = not test["text_pair"].has_nulls()
    new_specs = []
    for shortcut in fresh.shortcuts:
        spec = str(shortcut.cue)
        if shortcut.id in known or spec in known:
            continue
        # A topic is found a little differently each time, so a cue is new only if it marks other rows.
        mask = parse_cue(spec, has_pairs).detect(test)
        if all(abs(correlation(mask, other)) <= ALIKE_CORRELATION for other in target_masks):
            new_specs.append(spec)
    if new_specs:
        old_specs = dict.fromkeys(target.spec for target in targets)
        yield f"To repair the new cues as well, run again with: --cue {shlex.join([*old_specs, *new_specs])}"
