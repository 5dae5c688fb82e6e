"""The heart of a repair: train the cues out, train on production's labels, and offer the better model.

Either kind of training may be left out. The model that is offered is saved, audited afresh if cues were to be
trained out of it, and given its outcome.
"""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from shortcut_probe.auditing.reporting.brief import Brief
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import ALIKE_CORRELATION
from shortcut_probe.discovery.links import correlation
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.effects.scored import score, texts_in
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.trained_texts import add_to_record
from shortcut_probe.repairing.adapting.conclusion import AdaptedConclusion
from shortcut_probe.repairing.adapting.figures import Adaptation
from shortcut_probe.repairing.adapting.run import Adapter
from shortcut_probe.repairing.case import PRODUCTION_ROLES, RepairCase, StepChoice
from shortcut_probe.repairing.choice import say
from shortcut_probe.repairing.criteria import Bars
from shortcut_probe.repairing.proof.conclusion import (
    Conclusion,
    doubts_about_cues,
    faults_of_cues,
    gain_in_production,
)
from shortcut_probe.repairing.proof.trial import Trial
from shortcut_probe.repairing.result import (
    AUDIT_AFTER,
    MODEL,
    NOTHING_TO_REPAIR,
    PIPELINE,
    REPAIRED,
    Findings,
    RepairResult,
)
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.stats import share

LABELS_DID_NOT_HELP = (
    "Training on your labels gave no model that is better in production and keeps every class."
)


@dataclass
class Offer:
    """Makes the model that a repair offers, if any, and writes it to the folder `staged`."""

    case: RepairCase
    targets: Sequence[Target]
    rows: RepairRows
    key: str
    staged: Path

    @cached_property
    def trial(self) -> Trial:
        return Trial(self.rows.test, self.targets, self.case.model, self.case.request.seed, self.staged)

    def make(self, no_repair: Findings, earlier: RepairResult | None) -> Findings:
        """Return the repair's findings.

        If no cue needs training out, `no_repair` holds the outcome that this alone would give. `earlier` is a
        finished repair whose model has had these cues trained out.
        """
        case = self.case
        choice = StepChoice(no_repair)
        if not no_repair:
            choice = case.train_cues_out(self.targets, self.rows, self.key, self.trial, earlier)
        findings = choice.findings
        # Labels that were picked for conflicting with a cue have been trained on already.
        if case.can_adapt and (case.inputs.labels or not choice.winner):
            adapter = case.adapter(self.targets, self.rows, self.key, choice)
            adaptation = adapter.run()
            findings = findings | {"adaptation": adaptation}
            if adaptation.step:
                return findings | self._with_labels(
                    adapter, adaptation, choice, has_cues_to_repair=not no_repair
                )
        if choice.winner:
            findings = findings | self._without_labels(choice)
        if "adaptation" in findings:
            findings["advice"] = [*findings.get("advice", []), LABELS_DID_NOT_HELP]
        return findings

    def _without_labels(self, choice: StepChoice) -> Findings:
        """Offer the model that had the cues trained out. Any labels from production are a fair test of it."""
        case = self.case
        winner = choice.winner
        assert winner
        model = case.open_candidate(choice.folder)
        fresh = self._audit_afresh(model, PRODUCTION_ROLES)
        conclusion = Conclusion(
            winner,
            choice.findings["before"],
            choice.findings["after"],
            fresh,
            unmeasured=self.trial.unmeasured,
            has_picked_rows=self.rows.test["row"].lt(0).any(),
            gain_in_production=gain_in_production(case.model, model, case.inputs),
            missing_inputs=case.missing_inputs,
        )
        advice = [*conclusion.advice(), *_advice_on_new_cues(self.targets, fresh, self.rows.test)]
        # Against a cue that real rows carry, some loss of accuracy is the expected price of a full repair.
        is_loss_expected = winner.validation.has_unedited_cues and conclusion.outcome == REPAIRED
        if not (is_loss_expected or Bars(**choice.findings["bars"]).loses_nothing(winner.validation)):
            advice += case.advice_on_base("A more accurate model may come from")
        return (
            self._save(model, choice.folder) | _summary_of(fresh) | conclusion.findings() | {"advice": advice}
        )

    def _with_labels(
        self, adapter: Adapter, adaptation: Adaptation, choice: StepChoice, has_cues_to_repair: bool
    ) -> Findings:
        """Offer the model that was trained on production's labels. Cross-validation has scored it there."""
        case = self.case
        model = case.open_candidate(adapter.model_folder)
        findings = self.trial.scores(model) | self._save(model, adapter.model_folder)
        findings["code"] = ""  # a model is offered, so the user need not train one
        after = findings["after"]
        add_to_record(self.staged / case.saved_as, texts_in(adapter.labelled))
        faults: list[str] = []
        doubts = [*case.missing_inputs]
        if has_cues_to_repair:
            fresh = self._audit_afresh(model, production_roles=())
            findings |= _summary_of(fresh)
            faults += faults_of_cues(after, fresh)
            doubts += doubts_about_cues(after, self.trial.unmeasured)
            doubts += [f"A fresh audit is inconclusive. {doubt}" for doubt in fresh.other_doubts]
        conclusion = AdaptedConclusion(
            adaptation,
            on_data=share(score(case.model, case.inputs.data).correct()),
            missing_share=case.inputs.labels.missing_share if case.inputs.labels else 0,
            had_nothing_to_repair=choice.findings.get("outcome") == NOTHING_TO_REPAIR,
            has_smaller_gaps=bool(choice.winner) and after.largest_gap < findings["before"].largest_gap,
            other_faults=faults,
            other_doubts=doubts,
        )
        return findings | conclusion.findings()

    def _save(self, model: CachedPredictor, folder: Path) -> Findings:
        """Copy the model from the folder that a step saved it in."""
        if self.case.pipeline:
            shutil.copy(folder / PIPELINE, self.staged)
            return {"saved_as": PIPELINE}
        shutil.copytree(folder, self.staged / MODEL)
        return {
            "saved_as": MODEL,
            "max_length": _record_max_length(model, self.rows.test, self.staged / MODEL),
        }

    def _audit_afresh(self, model: CachedPredictor, production_roles: Sequence[str]) -> AuditResult:
        """Audit the new model on the held-out rows and on these files of production, and write that audit.

        The rows are as the user gave them, and not corrected, so the audit tries the old cues again as well
        as any others.
        """
        say("Auditing the new model, in case it has moved to another cue.")
        case = self.case
        held_out = pl.concat([self.rows.validation, self.rows.test]).drop("split_group")
        files = {
            "data": replace(case.inputs.files["data"], rows=held_out),
            "train": replace(case.inputs.train, rows=self.rows.train.drop("split_group")),
        }
        files |= {role: file for role, file in case.inputs.files.items() if role in production_roles}
        request = replace(
            case.request, model=case.out.path / case.saved_as, out=None, labels={}, cues=(), max_calls=None
        )
        fresh = audit_model(request, files, model, should_diagnose=False)
        fresh.write_findings(self.staged / AUDIT_AFTER)
        return fresh


def _summary_of(fresh: AuditResult) -> Findings:
    """Return what a repair's result keeps of the audit of its new model."""
    shortcuts = [cue.cue for cue in fresh.shortcuts]
    verdict = Brief.of(fresh).verdict
    return {"fresh_audit": {"outcome": fresh.outcome, "sentence": verdict, "shortcuts": shortcuts}}


def _record_max_length(model: CachedPredictor, test: pl.DataFrame, folder: Path) -> int:
    """Return the limit on tokens that the model was scored with.

    If that limit cut a test text, it is also written to the tokenizer in the folder, so that the saved model
    gives the reported scores.
    """
    tokenizing = model.predictor.tokenizing
    assert tokenizing
    if model.predict(texts_in(test)).truncated.any():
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
