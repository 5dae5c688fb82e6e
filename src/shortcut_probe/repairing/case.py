"""One model to repair, and the ways of training it.

`run` has by now read the files, chosen the *targets* (the cues to repair) and split the rows. Here the
*steps*, which are the ways of making a new model, are tried on the training rows. A winner is chosen on the
validation rows, and scored against the original on the test rows. `offer` then decides what the user gets.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from shortcut_probe.auditing.reading.inputs import Inputs, file_fingerprints
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.errors import UserError
from shortcut_probe.models.backends.answers import OTHER_ANSWER
from shortcut_probe.models.caching import CachedPredictor, digest
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.adapting.run import Adapter
from shortcut_probe.repairing.choice import StepSearch, best_candidate, measure_bars
from shortcut_probe.repairing.corrected import CODE_FOR_WEIGHTED_ROWS
from shortcut_probe.repairing.criteria import is_better
from shortcut_probe.repairing.options import LABEL_STEPS, RepairOptions
from shortcut_probe.repairing.proof.evaluation import Evaluation, build_evaluation
from shortcut_probe.repairing.proof.trial import Trial
from shortcut_probe.repairing.result import (
    INCONCLUSIVE,
    MODEL,
    NOT_REPAIRED,
    PIPELINE,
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


class StepChoice(NamedTuple):
    """What came of the steps that train the cues out."""

    findings: Findings  # what was tried and scored; with no winner, also the outcome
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

    @property
    def can_adapt(self) -> bool:
        """Whether there are labels from production, and a step that the user allows can train on them."""
        named = self.options.steps
        is_allowed = not named or any(step in LABEL_STEPS for step in named)
        return "labelled" in self.inputs.files and bool(self.pipeline or self.copy) and is_allowed

    def train_cues_out(
        self,
        targets: Sequence[Target],
        rows: RepairRows,
        key: str,
        trial: Trial,
        earlier: RepairResult | None,
    ) -> StepChoice:
        """Make, choose and test a model without the cues. It is the winner only if it beats the original.

        With an `earlier` repair of the same key, its model is judged again and nothing is trained.
        """
        validation = build_evaluation(rows.validation, targets, [self.model.predictor])
        if not (validation.contrasts and trial.test.contrasts):
            sentence = "Nothing was repaired: too few rows of --data conflict with the cue to judge a repair."
            return StepChoice({"outcome": INCONCLUSIVE, "sentence": sentence})

        choice = self._earlier_choice(earlier) if earlier else self._search(targets, rows, validation, key)
        if not choice.winner:
            return StepChoice(choice.findings | trial.scores(None) | self._not_repaired(choice.failure))
        scores = trial.scores(self.open_candidate(choice.folder))
        if not is_better(
            scores["before"], scores["after"], scores["change"], choice.winner.has_learned_the_task
        ):
            cause = "No step's model beat the original on the test rows, so none is offered."
            return StepChoice(choice.findings | scores | self._not_repaired(cause))
        return choice._replace(findings=choice.findings | scores)

    def adapter(self, targets: Sequence[Target], rows: RepairRows, key: str, start: StepChoice) -> Adapter:
        """Return what trains on production's labels. It starts from the winner, or else from the original.

        With no winner, correcting the rows for the cues was needless or did harm, so it is left out.
        """
        if start.winner:
            planner = self._planner(targets, rows, self.open_candidate(start.folder))
        else:
            planner = self._planner((), rows, self.model)
        assert planner
        named = [step for step in LABEL_STEPS if step in self.options.steps]
        labels = digest([file_fingerprints(self.inputs.files), self.request.seed]).hex()
        work = self.out.state / WORK / key / labels
        steps = named or planner.label_steps
        return Adapter(planner, self.model, self.inputs, steps, work, self.open_candidate, self.request.seed)

    def _search(
        self, targets: Sequence[Target], rows: RepairRows, validation: Evaluation, key: str
    ) -> StepChoice:
        """Run the steps that apply, and choose among their models."""
        planner = self._planner(targets, rows, self.model)
        steps = planner.steps(self.options.steps) if planner else []
        if not (planner and steps):
            return StepChoice({}, failure="None of the steps can train this kind of model.")
        seed = self.request.seed
        bars = measure_bars(validation, planner, seed)
        work = self.out.state / WORK / key
        search = StepSearch(steps, validation, bars, work, self.open_candidate, self.model, seed)
        search.announce(rows.train)
        candidates = search.run()
        self.inputs.notes.extend(search.failures)
        findings: Findings = {"candidates": candidates, "bars": asdict(bars)}
        winner = best_candidate(candidates)
        if winner:
            return StepChoice(findings, winner, search.model_folder(winner.step))
        return StepChoice(findings, failure=search.failures[0])

    def _earlier_choice(self, earlier: RepairResult) -> StepChoice:
        """Return what a finished repair chose. Its model is still in the output folder."""
        winner = next(candidate for candidate in earlier.candidates if candidate.step == earlier.step)
        folder = self.out.path if self.pipeline else self.out.path / MODEL
        return StepChoice({"candidates": earlier.candidates, "bars": earlier.bars}, winner, folder)

    def _planner(self, targets: Sequence[Target], rows: RepairRows, model: CachedPredictor) -> Planner | None:
        """Return what plans the steps for this model, or None if its kind cannot be trained."""
        shared = (model, rows, self.labels, targets)
        if self.pipeline:
            return PipelinePlanner(*shared, self.pipeline)
        if not (self.model.predictor.has_head or self.base):
            return None
        from shortcut_probe.repairing.steps.network_steps import NetworkPlanner  # slow to import

        copy = self.copy if model is self.model else trainable_copy(model.predictor)
        return NetworkPlanner(*shared, self.options, copy, self.base, self.request.seed)

    def open_candidate(self, folder: Path) -> CachedPredictor:
        """Open the model that a step saved in the folder."""
        task = Task(self.labels, self.inputs.files["data"].text_columns)
        if self.pipeline:  # the pickle is safe, since a repair wrote it
            return CachedPredictor(open_predictor(folder / PIPELINE, ModelOptions(allow_pickle=True), task))
        given = self.request.model_options
        target = given.target if self.model.predictor.has_head else None
        options = ModelOptions(max_length=given.max_length, target=target)
        return CachedPredictor(open_predictor(str(folder), options, task))

    def _not_repaired(self, cause: str) -> Findings:
        """Return the outcome of a repair that offers no model, with advice on what to try next."""
        return {
            "outcome": NOT_REPAIRED,
            "sentence": f"The model was not repaired. {cause}",
            "advice": [*self.advice_on_base("Try"), TRAIN_IT_YOURSELF],
            "code": CODE_FOR_WEIGHTED_ROWS,
        }

    def advice_on_base(self, opening: str) -> Iterator[str]:
        """Suggest --base in a sentence that starts with `opening`, unless it was given or does not apply."""
        if self.base or self.pipeline or is_multi_label(self.model.predictor):
            return
        base = "the model that yours was fine-tuned from" if self.copy else "a pretrained transformers model"
        yield f"{opening} training afresh: add --base with {base}."
