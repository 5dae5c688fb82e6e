"""The ways to make a candidate from a transformers model, from cheap to dear."""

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

from shortcut_probe.cues.redrawing import two_forms
from shortcut_probe.data.repeats import TEXTS
from shortcut_probe.effects.asking import score, texts_in
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.repairing.corrected import groups_of, subsampled
from shortcut_probe.repairing.options import RepairOptions
from shortcut_probe.repairing.removal import can_remove, without_cues_in
from shortcut_probe.repairing.steps import Planner, Step, StepFailed
from shortcut_probe.repairing.trainable import Trainable
from shortcut_probe.training import recipe
from shortcut_probe.training.counterfactual import Counterfactual, PairedForms
from shortcut_probe.training.groupdro import GroupDro
from shortcut_probe.training.logit_adjustment import LogitAdjustment
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.poe import ProductOfExperts
from shortcut_probe.training.run import Examples, Run, Schedule

HEAD_ROWS, SAVE_EVERY_SECONDS = 1500, 60
PULL, GROUPDRO_STEP, POE_CLIP, WARMUP, WEIGHT_DECAY = 1.0, 0.01, 0.01, 0.1, 0.01
TRAINING_COST = 3  # passes of inference that one of training is worth
IS_FIRST = pl.int_range(pl.len()).over("label") < 2  # so that every label has rows


class _AdjustedForms(LogitAdjustment):
    """It takes the rows' forms in turn, and does not resample the rows."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, strength=1)

    def steps(self) -> list[list[np.ndarray]]:
        return Counterfactual(replace(self.run, train=replace(self.run.train, attributes=None))).steps()


@contextmanager
def _own_accelerator() -> Iterator[None]:
    """accelerate has one state for the process, which the user's Trainer may have set, and may still need."""
    with ExitStack() as stack:
        for kind in (PartialState, AcceleratorState, GradientState):
            stack.enter_context(patch.dict(kind._shared_state, clear=True))
        yield


@dataclass
class NetworkPlanner(Planner):
    options: RepairOptions
    own: Trainable | None
    base: Trainable | None
    seed: int

    def _possible(self) -> Iterator[Step]:
        cues, start = self.cues, self.base or self.own
        can_adjust = bool(start and self.groups)
        if self.model.predictor.has_head and set(self.rows["label"]) == set(self.labels):
            texts = min(HEAD_ROWS, len(self.rows)) * (2 if cues else 1)
            yield Step("head", self._new_head, texts, texts)
        paired = partial(PairedForms, weight=PULL) if cues else Counterfactual
        if self.own:
            yield replace(
                self._training("continue", self.own, paired, 2 if cues else 1), is_default=not can_adjust
            )
        if self.base:
            yield replace(self._training("base", self.base, Counterfactual), is_default=not can_adjust)
        if start and self.groups:
            yield self._training("adjust", start, _AdjustedForms)
            if texts := len(self.production) * (2 if cues else 1):
                yield Step("production", self._production_head, texts, texts, bool(self.base))
            rivals: dict[str, Callable[[Run], Method]] = {
                "subsample": Counterfactual,
                "groupdro": partial(GroupDro, step_size=GROUPDRO_STEP),
                "poe": partial(ProductOfExperts, clip=POE_CLIP),
            }
            for name, method in rivals.items():
                forms = 2 if cues and name != "subsample" else 1
                yield replace(self._training(name, start, method, forms), is_default=False)
        if (
            start
            and cues
            and all(map(can_remove, cues))
            and hasattr(start.tokenizing.tokenizer, "backend_tokenizer")
            and not start.tokenizing.chat  # a normaliser would see the template's words around each text
        ):
            tokenizing = replace(
                start.tokenizing, tokenizer=without_cues_in(start.tokenizing.tokenizer, cues)
            )
            step = self._training("removal", replace(start, tokenizing=tokenizing), Counterfactual)
            yield replace(step, is_default=not can_adjust)

    def _new_head(self, folder: Path, *_: object) -> None:
        rows = self._resampled(self.seen_rows).sample(fraction=1, shuffle=True, seed=0)
        self._save_head(self.model, rows.filter(IS_FIRST | (pl.int_range(pl.len()) < HEAD_ROWS)), folder)

    def _production_head(self, folder: Path, work: Path, best: Callable[[], CachedPredictor]) -> None:
        """Training every layer on these rows gains about as much, and takes ten times as long."""
        if not (teacher := best()).predictor.has_head:
            raise StepFailed("This needs a transformers model from an earlier step.")
        rows = [self.seen_rows.filter(IS_FIRST), self._pseudo_labelled(teacher)]
        rows = [part.select(*TEXTS, "label", "row") for part in rows]
        self._save_head(
            teacher, pl.concat(rows, how="vertical_relaxed").with_row_index("split_group"), folder
        )

    def _save_head(self, model: CachedPredictor, rows: pl.DataFrame, folder: Path) -> None:
        scored = score(model, two_forms(rows, self.cues) if self.cues else rows, "States")
        head = scored.refit(np.zeros(len(scored.rows)), scored.split_groups, model.predictor.has_bias)
        model.predictor.save_with_head(head.weights, head.bias, folder)

    def _training(
        self, name: str, start: Trainable, method: Callable[[Run], Method], forms_an_epoch: int = 1
    ) -> Step:
        options = self.options
        kept = subsampled(self.rows, self.targets) if name == "subsample" else np.arange(len(self.rows))
        epochs = options.epochs or math.ceil(
            recipe.epochs_for(len(kept), len(self.labels), method is _AdjustedForms) / forms_an_epoch
        )
        rate = options.learning_rate or recipe.learning_rate_for(start.width, bool(options.lora))
        schedule = Schedule(
            epochs, recipe.BATCH_SIZE, 1, rate, "linear", WEIGHT_DECAY, 1.0, options.lora, WARMUP
        )

        def make(folder: Path, work: Path, _: object) -> None:
            rows, values = self.seen_rows[kept], groups_of(self.rows, self.targets)[kept]
            rows = two_forms(rows, self.cues) if self.cues else rows
            forms = len(rows) // len(values)
            labels = (
                rows["label"].replace_strict({label: n for n, label in enumerate(self.labels)}).to_numpy()
            )
            attributes = np.tile(values, forms) if self.groups else None
            run = Run(
                name="Training",
                new_classifier=lambda: make_classifier(
                    start.new_model(), detect_hardware(), start.tokenizing.max_length
                ),
                train=Examples(start.tokens(texts_in(rows)), labels, attributes, forms=forms),
                pools={},
                schedule=schedule,
                seed=self.seed,
                work=work,
                save_every_seconds=SAVE_EVERY_SECONDS,
            )
            with _own_accelerator():
                start.save(train(method(run))[0].model, folder)

        texts = epochs * len(kept) * forms_an_epoch
        work = TRAINING_COST * texts * start.weights / (self.own or start).weights
        settings = f"{epochs} epochs at a rate of {rate:g}" + (
            f", with LoRA of rank {options.lora}" if options.lora else ""
        )
        return Step(
            name, make, texts, work, bool(self.base and start.new_model is self.base.new_model), settings
        )
