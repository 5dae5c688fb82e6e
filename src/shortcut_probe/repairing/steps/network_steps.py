"""The steps that repair a transformers model, with the cheapest first.

For cues that can be edited, each training row has two *forms*: one with none of the cues, and one with some.
The other cues, such as a topic, sort the rows into *groups*.

- `head` refits only the last linear layer.
- `continue` trains the user's model on, and pulls together its predictions for the two forms of a row.
- `base` trains --base afresh, on one form of each row in each epoch.
- `adjust` adds log P(label | group) to the logits in training, so that the model need not learn the groups.
- `production` refits the head of the best model so far on production's texts, which that model labels.
- `subsample`, `groupdro` and `poe` are other methods against groups, and run only if they are named.
- `removal` trains with a tokenizer that deletes the cues from every text.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from accelerate.state import AcceleratorState, GradientState, PartialState

from shortcut_probe.cues.redrawing import redrawn, two_forms
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.effects.scored import score, texts_in
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.repairing.corrected import balanced_subsample, corrected_rows, oversampled
from shortcut_probe.repairing.groups import group_numbers
from shortcut_probe.repairing.options import RepairOptions
from shortcut_probe.repairing.steps.planner import OpenBest, Planner, Step, StepFailed
from shortcut_probe.repairing.steps.trainable import Trainable
from shortcut_probe.training import recipe
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.methods.counterfactual import Counterfactual, PairedForms
from shortcut_probe.training.methods.groupdro import GroupDro
from shortcut_probe.training.methods.logit_offsets import LogitAdjustment, ProductOfExperts
from shortcut_probe.training.run import Examples, Run, Schedule, StepPlan

HEAD_ROWS = 1500  # the training rows that a new head is fitted on
SAVE_EVERY_SECONDS = 60
PAIRING_WEIGHT = 1.0  # of the loss that pulls together the predictions for the two forms of a row
GROUPDRO_STEP_SIZE = 0.01
POE_CLIP = 0.01
WARMUP_SHARE = 0.1  # of the optimiser's steps
WEIGHT_DECAY = 0.01
TRAINING_COST = 3  # training on a text costs about this many times as much as inference
# The first two rows of each label. A head is always fitted on these, so that it knows every label.
IS_FIRST_OF_LABEL = pl.int_range(pl.len()).over("label") < 2


class _AdjustedForms(LogitAdjustment):
    """Logit adjustment that shows one form of each row in each epoch, and does not resample the rows."""

    def steps(self) -> StepPlan:
        """Return the steps of counterfactual training. It is not given the groups, or it would resample."""
        without_groups = replace(self.run.train, attributes=None)
        return Counterfactual(replace(self.run, train=without_groups)).steps()


@contextmanager
def _own_accelerator() -> Iterator[None]:
    """Give training a blank state of accelerate, and put the old one back afterwards.

    accelerate has one state for the whole process, which the user's Trainer may have set, and may still need.
    """
    with ExitStack() as stack:
        for kind in (PartialState, AcceleratorState, GradientState):
            stack.enter_context(patch.dict(kind._shared_state, clear=True))
        yield


@dataclass
class NetworkPlanner(Planner):
    """Plans the steps for a model that has a head to replace, or for which --base is given."""

    options: RepairOptions
    copy: Trainable | None  # of the user's model, or None if our loop cannot train that
    base: Trainable | None  # None without --base
    seed: int

    # Each step is trained seven times, so these keep it short. The model already knows its training rows.
    label_steps = ("taught", "weighted")
    copies_of_a_label = 4
    most_replayed_rows = 400
    most_taught_rows = 600

    def step_with(self, name: str, train: pl.DataFrame, added: pl.DataFrame) -> Step:
        """Return a step that trains the user's model on, for one epoch unless they have asked for more."""
        assert self.copy
        parts = [corrected_rows(train, self.targets), redrawn(added, self.cues)]
        rows = pl.concat([part.select(*TEXT_COLUMNS, "label") for part in parts], how="vertical_relaxed")
        options = replace(self.options, epochs=self.options.epochs or 1)
        planner = replace(self, parts=replace(self.parts, train=rows), targets=(), options=options)
        return planner._training_step(name, self.copy, Method, is_default=True)

    def _possible_steps(self) -> Iterator[Step]:
        """Yield the steps that the module describes. Most train the base if given, and else the copy."""
        start = self.base or self.copy
        forms = 2 if self.cues else 1
        # Against groups, `adjust` does better than resampled rows, so it is then the only default training.
        is_default = not (start and self.group_cues)

        if self.model.predictor.has_head and set(self.rows["label"]) == set(self.labels):
            texts = min(HEAD_ROWS, len(self.rows)) * forms
            yield Step("head", self._refit_head, texts)
        if self.copy:
            method = partial(PairedForms, weight=PAIRING_WEIGHT) if self.cues else Counterfactual
            yield self._training_step("continue", self.copy, method, is_default, forms)
        if self.base:
            yield self._training_step("base", self.base, Counterfactual, is_default)
        if start and self.group_cues:
            yield self._training_step("adjust", start, partial(_AdjustedForms, strength=1), is_default=True)
            if len(self.production):
                texts = len(self.production) * forms
                yield Step("production", self._refit_head_on_production, texts, is_from_base=bool(self.base))
            yield self._training_step("subsample", start, Counterfactual, is_default=False)
            groupdro = partial(GroupDro, step_size=GROUPDRO_STEP_SIZE)
            yield self._training_step("groupdro", start, groupdro, is_default=False, forms_an_epoch=forms)
            poe = partial(ProductOfExperts, clip=POE_CLIP)
            yield self._training_step("poe", start, poe, is_default=False, forms_an_epoch=forms)
        if start and start.can_hide(self.cues):
            yield self._training_step("removal", start.hiding(self.cues), Counterfactual, is_default)

    def _refit_head(self, folder: Path, *_: object) -> None:
        """Save the user's model with a head that is fitted on a sample of the corrected training rows."""
        rows = oversampled(self.shortened_rows, self.targets).sample(fraction=1, shuffle=True, seed=0)
        is_sampled = pl.int_range(pl.len()) < HEAD_ROWS
        self._save_with_new_head(self.model, rows.filter(IS_FIRST_OF_LABEL | is_sampled), folder)

    def _refit_head_on_production(self, folder: Path, _: Path, open_best: OpenBest) -> None:
        """Save the best model so far with a head that is fitted on production's pseudo-labelled texts.

        Training every layer on these rows gains about as much, and takes ten times as long.
        """
        teacher = open_best()
        if not teacher.predictor.has_head:
            raise StepFailed("it needs a transformers model from an earlier step")
        parts = [self.shortened_rows.filter(IS_FIRST_OF_LABEL), self._pseudo_labelled(teacher)]
        rows = pl.concat(
            [part.select(*TEXT_COLUMNS, "label", "row") for part in parts], how="vertical_relaxed"
        )
        self._save_with_new_head(teacher, rows.with_row_index("split_group"), folder)

    def _save_with_new_head(self, model: CachedPredictor, rows: pl.DataFrame, folder: Path) -> None:
        """Fit a head on both forms of the rows, as an audit's trial does, and save the model with it."""
        scored = score(model, self._in_both_forms(rows), "States")
        one_group = np.zeros(len(scored.rows))  # the rows are balanced already
        head = scored.refit(one_group, scored.split_groups, model.predictor.has_bias)
        model.predictor.save_with_head(head.weights, head.bias, folder)

    def _in_both_forms(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return all rows without the editable cues and then all with some. With no such cue, do nothing."""
        return two_forms(rows, self.cues) if self.cues else rows

    def _training_step(
        self,
        name: str,
        start: Trainable,
        method: Callable[[Run], Method],
        is_default: bool,
        forms_an_epoch: int = 1,
    ) -> Step:
        """Return a step that trains `start` by the method, which shows so many forms of a row in an epoch."""
        kept = (
            balanced_subsample(self.rows, self.targets) if name == "subsample" else np.arange(len(self.rows))
        )
        lora = self.options.lora
        passes = recipe.epochs_for(len(kept), len(self.labels), is_adjusted=name == "adjust")
        epochs = self.options.epochs or math.ceil(passes / forms_an_epoch)
        rate = self.options.learning_rate or recipe.learning_rate_for(start.width, bool(lora))
        schedule = Schedule(
            epochs=epochs,
            batch_size=recipe.BATCH_SIZE,
            accumulation=1,
            learning_rate=rate,
            decay="linear",
            weight_decay=WEIGHT_DECAY,
            clip_norm=1.0,
            lora=lora,
            warmup=WARMUP_SHARE,
        )

        def make(folder: Path, checkpoints: Path, _: OpenBest) -> None:
            run = Run(
                name="Training",
                new_classifier=lambda: make_classifier(
                    start.new_model(), detect_hardware(), start.tokenizing.max_length
                ),
                train=self._examples(start, kept),
                pools={},
                schedule=schedule,
                seed=self.seed,
                work=checkpoints,
                save_every_seconds=SAVE_EVERY_SECONDS,
            )
            with _own_accelerator():
                classifier = train(method(run))[0]
                start.save(classifier.model, folder)

        texts = epochs * len(kept) * forms_an_epoch
        cost = TRAINING_COST * start.parameters / (self.copy or start).parameters
        settings = f"{epochs} epochs at a rate of {rate:g}"
        if lora:
            settings += f", with LoRA of rank {lora}"
        is_from_base = start.identity is not None  # only a base has one
        return Step(name, make, texts, is_from_base, settings, is_default, cost)

    def _examples(self, start: Trainable, kept: np.ndarray) -> Examples:
        """Tokenise both forms of the training rows that have these numbers, with their labels and groups."""
        rows = self._in_both_forms(self.shortened_rows[kept])
        forms = len(rows) // len(kept)
        labels = rows["label"].replace_strict({label: number for number, label in enumerate(self.labels)})
        groups = np.tile(group_numbers(self.rows, self.targets)[kept], forms) if self.group_cues else None
        return Examples(start.tokens(texts_in(rows)), labels.to_numpy(), groups, forms=forms)
