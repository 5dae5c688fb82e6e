"""Making the best model that the steps allow, and putting it to the test."""

import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe import __version__
from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import MOSTLY
from shortcut_probe.discovery.links import correlation
from shortcut_probe.effects.asking import texts_in
from shortcut_probe.effects.contrasts import Target, editable
from shortcut_probe.effects.responses import Responses
from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.backends.answers import ANOTHER
from shortcut_probe.models.caching import CachedPredictor, digest
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.choice import StepSearch, best_of, say
from shortcut_probe.repairing.conclusion import Conclusion
from shortcut_probe.repairing.corrected import HOW_TO_USE, corrected
from shortcut_probe.repairing.evaluation import Evaluation, as_trained
from shortcut_probe.repairing.folder import AUDIT_AFTER, MODEL, PIPELINE, SCORED, TRAIN, WEIGHTED
from shortcut_probe.repairing.in_production import labelled_change
from shortcut_probe.repairing.options import RepairOptions
from shortcut_probe.repairing.pipelines import Refittable
from shortcut_probe.repairing.result import NOT_REPAIRED, REPAIRED, UNPROVEN, RepairResult
from shortcut_probe.repairing.scores import ModelScores, scored_texts
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.repairing.steps import PipelinePlanner, Planner
from shortcut_probe.repairing.trainable import from_base, is_multi_label, own_weights
from shortcut_probe.repairing.verdicts import Bars, bag_of_words_f1, is_better, value

WORK, TIMED_ROWS = "work", 100
OWN_TRAINING = (
    f"Train with your own code, and check the result with `shortcut-probe compare`. {TRAIN} is ready to "
    f"train on. {WEIGHTED} has each row once, with a group and a weight, which these lines use:"
)


@dataclass
class RepairCase:
    request: Request
    options: RepairOptions
    inputs: Inputs
    model: CachedPredictor
    out: OutputFolder
    lacks: Sequence[str] = ()  # sentences on inputs that the audit had, and the repair does not

    def __post_init__(self) -> None:
        predictor, base = self.model.predictor, self.options.base
        self.labels = [label for label in predictor.labels if label != ANOTHER]
        if merged := set(self.inputs.train.labels) - set(self.labels):
            raise UserError(
                f"{self.inputs.train.name} has the label {min(merged)}, which is not one of the model's. A "
                "repair needs training rows with the model's own labels."
            )
        if base and is_multi_label(predictor):
            raise UserError(
                "Training on one label would lose a multi-label model's others. Leave --base out."
            )
        self.own = own_weights(predictor)
        self.base = from_base(base, predictor, self.labels, self.request.model_options) if base else None
        self.pipeline = None if base else Refittable.of(predictor, self.inputs.notes)

    def key(self, targets: Sequence[Target], rows: RepairRows) -> str:
        tables = [table.write_json() for table in vars(rows).values() if len(table)]
        rulings = [[*self.request.expected], self.request.kinds, [*self.request.slices]]
        base = self.base and self.base.identity
        predictor = self.model.predictor
        model = predictor.identity() if predictor.is_hashed else self.model.fingerprints[0]
        parts = [model, base, asdict(self.options), [c.spec for c in targets]]
        return digest([__version__, *parts, tables, rulings]).hex()

    def repair(
        self,
        targets: Sequence[Target],
        rows: RepairRows,
        key: str,
        staged: Path,
        earlier: RepairResult | None = None,
    ) -> dict[str, Any]:
        """Write any model to `staged`, and return the findings by the keys of repair.json.

        With an `earlier` repair of the same rows, its model is judged again and nothing is trained.
        """
        predictors, seed = [self.model.predictor], self.request.seed
        validation = Evaluation.of(rows.validation, targets, predictors)
        test = Evaluation.of(rows.test, targets, predictors, unseen_forms=True)
        if not (validation.contrasts and test.contrasts):
            sentence = "Nothing was repaired: too few rows of --data conflict with the cue to judge a repair."
            return {"outcome": UNPROVEN, "sentence": sentence}
        planner = self._planner(targets, rows)
        winner = None
        cause = "None of the steps can train this kind of model."
        found: dict[str, Any] = {"outcome": NOT_REPAIRED}
        if earlier:
            bars = Bars(**earlier.bars)
            found |= {"candidates": earlier.candidates, "bars": earlier.bars}
            winner = next(candidate for candidate in earlier.candidates if candidate.step == earlier.step)
            folder = self.out.path if self.pipeline else self.out.path / MODEL
        elif steps := planner.steps(self.options.steps):
            bars, work = self._bars(validation, planner), self.out.state / WORK / key
            search = StepSearch(steps, validation, bars, work, self._opened, self.model, seed)
            search.announce(self._seconds_a_text(rows.train))
            found |= {"candidates": (candidates := search.run()), "bars": asdict(bars)}
            self.inputs.notes.extend(search.failures)
            if winner := best_of(candidates):
                folder = search.folder(winner.step)
            else:
                cause = search.failures[0]

        models = {"before": Responses(self.model, test.rows, seed)}
        found["before"] = before = ModelScores.of(test, models["before"])
        if winner:
            cause = "No step's model beat the original on the test rows, so none is offered."
            models["after"] = Responses(self._opened(folder), test.rows, seed)
            found |= {
                "after": ModelScores.of(test, models["after"]),
                "change": ModelScores.of(test, models["after"], models["before"]),
            }
        scored_texts(test, models).write_parquet(staged / SCORED)
        if not (winner and is_better(before, found["after"], found["change"], winner.has_learned_the_task)):
            sentence = f"The model was not repaired. {cause}"
            return found | {"sentence": sentence, "advice": [*self._advice(False)], "code": HOW_TO_USE}

        fresh = self._fresh_audit(models["after"].model, rows)
        fresh._write(staged / AUDIT_AFTER)
        if self.saved_as == PIPELINE:
            shutil.copy(folder / PIPELINE, staged)
        else:
            shutil.copytree(folder, staged / MODEL)
            found["max_length"] = self._record_length(models["after"], staged / MODEL)
        measured = [contrast.target.name for contrast in test.contrasts]
        unmeasured = [target.name for target in targets if target.name not in measured]
        has_picked_rows = rows.test["row"].lt(0).any()
        gain = labelled_change(self.model, models["after"].model, self.inputs)
        conclusion = Conclusion(
            winner, before, found["after"], fresh, unmeasured, has_picked_rows, gain, self.lacks
        )
        may_gain = not (validation.unedited and conclusion.outcome == REPAIRED) and not bars.loses_nothing(
            winner.validation
        )
        return found | {
            "outcome": conclusion.outcome,
            "sentence": conclusion.sentence,
            "step": winner.step,
            "saved_as": self.saved_as,
            "gain_in_production": gain,
            "fresh_audit": {
                "outcome": fresh.outcome,
                "sentence": fresh.sentence,
                "shortcuts": [cue.cue for cue in fresh.shortcuts],
            },
            "advice": [
                *conclusion.in_production,
                *conclusion.price,
                *_about_the_model(winner.step, targets, fresh, rows),
                *(self._advice(True) if may_gain else []),
            ],
        }

    @property
    def saved_as(self) -> str:
        return PIPELINE if self.pipeline else MODEL

    def _planner(self, targets: Sequence[Target], rows: RepairRows) -> Planner:
        shared = self.model, rows, self.labels, targets
        if self.pipeline:
            return PipelinePlanner(*shared, self.pipeline)
        if not (self.model.predictor.has_head or self.base):
            return Planner(*shared)
        from shortcut_probe.repairing.network_steps import NetworkPlanner  # slow to import

        return NetworkPlanner(*shared, self.options, self.own, self.base, self.request.seed)

    def _opened(self, folder: Path) -> CachedPredictor:
        own = self.request.model_options
        task = Task(self.labels, self.inputs.files["data"].text_columns)
        if self.pipeline:  # we have just pickled it ourselves
            return CachedPredictor(open_predictor(folder / PIPELINE, ModelOptions(allow_pickle=True), task))
        options = ModelOptions(
            max_length=own.max_length, target=own.target if self.model.predictor.has_head else None
        )
        return CachedPredictor(open_predictor(str(folder), options, task))

    def _bars(self, validation: Evaluation, planner: Planner) -> Bars:
        original, cues = Responses(self.model, validation.rows, self.request.seed), editable(planner.targets)
        helped = validation.rows, as_trained(validation.rows, planner.rows, cues)
        return Bars(
            original=value(ModelScores.of(validation, original).neutral_f1),
            with_shortcuts=max(original.f1(rows).estimate().value for rows in helped),
            bag_of_words=bag_of_words_f1(corrected(planner.seen_rows, planner.targets), validation),
            chance=100 / len(original.labels),
        )

    def _seconds_a_text(self, rows: pl.DataFrame) -> float | None:
        if not self.model.predictor.has_head:
            return None
        # Texts of like length, since those run together.
        texts = sorted(texts_in(rows.head(10 * TIMED_ROWS)), key=lambda text: len(str(text)))
        texts, started = texts[len(texts) // 2 :][:TIMED_ROWS], time.monotonic()
        self.model.predictor.predict(texts)
        return (time.monotonic() - started) / len(texts)

    def _fresh_audit(self, model: CachedPredictor, rows: RepairRows) -> AuditResult:
        """With the rows as the user gave them, so that the old cues are tried again, and any others."""
        say("Auditing the new model, in case it has moved to another cue.")
        held_out = pl.concat([rows.validation, rows.test]).drop("split_group")
        files = {
            "data": replace(self.inputs.files["data"], rows=held_out),
            "train": replace(self.inputs.train, rows=rows.train.drop("split_group")),
        } | {role: file for role, file in self.inputs.files.items() if role in ("unlabelled", "labelled")}
        request = replace(
            self.request, model=self.out.path / self.saved_as, out=None, labels={}, cues=(), max_calls=None
        )
        return audit_model(request, files, model, should_diagnose=False)

    def _record_length(self, responses: Responses, folder: Path) -> int:
        """Where a text was cut, the saved tokenizer must cut it at the same place."""
        tokenizing = responses.model.predictor.tokenizing
        assert tokenizing
        if responses.model.predict(texts_in(responses.rows)).truncated.any():
            path = folder / "tokenizer_config.json"
            write_json(path, read_json(path) | {"model_max_length": tokenizing.max_length})
        return tokenizing.max_length

    def _advice(self, has_model: bool) -> Iterator[str]:
        if not (self.base or self.pipeline or is_multi_label(self.model.predictor)):
            start = (
                "the model that yours was fine-tuned from" if self.own else "a pretrained transformers model"
            )
            hope = "A more accurate model may come from" if has_model else "Try"
            yield f"{hope} training afresh: add --base with {start}."
        if not has_model:
            yield OWN_TRAINING


def _about_the_model(
    step: str, targets: Sequence[Target], fresh: AuditResult, rows: RepairRows
) -> Iterator[str]:
    if step == "removal":
        yield (
            "The saved tokenizer hides the cues from the model. The weights have not learned to ignore them, "
            "so always use that tokenizer."
        )
    known = {name for target in targets for name in (target.id, target.spec)}
    marks = [target.cue.detect(rows.test) for target in targets if not target.is_edited]

    def is_new(spec: str) -> bool:
        """A topic is found a little differently each time."""
        has = parse_cue(spec, not rows.test["text_pair"].has_nulls()).detect(rows.test)
        return spec not in known and all(abs(correlation(has, own)) <= MOSTLY for own in marks)

    if new := [str(cue.cue) for cue in fresh.shortcuts if cue.id not in known and is_new(str(cue.cue))]:
        specs = dict.fromkeys(target.spec for target in targets)
        yield f"To repair the new cues as well, run again with: --cue {shlex.join([*specs, *new])}"
