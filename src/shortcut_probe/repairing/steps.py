"""The ways to make a candidate, from cheap to dear."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from accelerate.state import AcceleratorState, GradientState, PartialState

from shortcut_probe.cues.redrawing import two_forms
from shortcut_probe.effects.asking import score, texts_in
from shortcut_probe.effects.contrasts import Target, editable
from shortcut_probe.effects.editing import with_room
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.repairing.corrected import corrected, unedited_values
from shortcut_probe.repairing.options import RepairOptions
from shortcut_probe.repairing.removal import can_remove, without_cues_in
from shortcut_probe.repairing.trainable import Trainable
from shortcut_probe.training import recipe
from shortcut_probe.training.counterfactual import Counterfactual, PairedForms
from shortcut_probe.training.groupdro import GroupDro
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.poe import ProductOfExperts
from shortcut_probe.training.run import Examples, Run, Schedule

HEAD_ROWS, SAVE_EVERY_SECONDS = 1500, 60
PULL, GROUPDRO_STEP, POE_CLIP, WARMUP, WEIGHT_DECAY = 1.0, 0.01, 0.01, 0.1, 0.01
TRAINING_COST = 3  # passes of inference that one of training is worth


@dataclass(frozen=True)
class Step:
    name: str  # a key of STEPS
    make: Callable[[Path, Path], None]  # given a folder for the model, and one to resume from
    texts: int  # that it runs the model on
    work: float  # the same, in passes of inference through the user's model
    is_from_base: bool = False
    settings: str = ""


@contextmanager
def _own_accelerator() -> Iterator[None]:
    """accelerate has one state for the process, which the user's Trainer may have set, and may still need."""
    with ExitStack() as stack:
        for kind in (PartialState, AcceleratorState, GradientState):
            stack.enter_context(patch.dict(kind._shared_state, clear=True))
        yield


@dataclass
class StepPlanner:
    model: CachedPredictor
    rows: pl.DataFrame
    labels: list[str]
    targets: Sequence[Target]
    options: RepairOptions
    own: Trainable | None
    base: Trainable | None
    seed: int

    def steps(self) -> list[Step]:
        """Those that apply to this model and these cues."""
        return [step for step in self._possible() if step.name in self.options.steps]

    def _possible(self) -> Iterator[Step]:
        cues, start = editable(self.targets), self.base or self.own
        if self.model.predictor.has_head and set(self.rows["label"]) == set(self.labels):
            texts = min(HEAD_ROWS, len(self.rows)) * (2 if cues else 1)
            yield Step("head", self._new_head, texts, texts)
        paired = partial(PairedForms, weight=PULL) if cues else Counterfactual
        if self.own:
            yield self._training("continue", self.own, paired, 2 if cues else 1)
        if self.base:
            yield self._training("base", self.base, Counterfactual)
        if start and len(cues) < len(self.targets):
            forms = 2 if cues else 1
            yield self._training("groupdro", start, partial(GroupDro, step_size=GROUPDRO_STEP), forms)
            yield self._training("poe", start, partial(ProductOfExperts, clip=POE_CLIP), forms)
        if (
            start
            and cues
            and all(map(can_remove, cues))
            and hasattr(start.tokenizing.tokenizer, "backend_tokenizer")
        ):
            tokenizing = replace(
                start.tokenizing, tokenizer=without_cues_in(start.tokenizing.tokenizer, cues)
            )
            yield self._training("removal", replace(start, tokenizing=tokenizing), Counterfactual)

    @cached_property
    def seen_rows(self) -> pl.DataFrame:
        """Cut so that no edit falls outside what the model sees."""
        rows = self.rows
        for cue in editable(self.targets):
            rows = with_room(cue, rows, self.model.predictor)
        return rows

    def _forms(self, rows: pl.DataFrame) -> pl.DataFrame:
        return two_forms(rows, cues) if (cues := editable(self.targets)) else rows

    def _new_head(self, folder: Path, work: Path) -> None:
        rows = corrected(self.seen_rows, [target for target in self.targets if not target.is_edited])
        rows = rows.sample(fraction=1, shuffle=True, seed=0)
        is_first = pl.int_range(pl.len()).over("label") < 2  # so that every label has rows
        scored = score(
            self.model, self._forms(rows.filter(is_first | (pl.int_range(pl.len()) < HEAD_ROWS))), "States"
        )
        head = scored.refit(np.zeros(len(scored.rows)), scored.split_groups, self.model.predictor.has_bias)
        self.model.predictor.save_with_head(head.weights, head.bias, folder)

    def _training(
        self, name: str, start: Trainable, method: Callable[[Run], Method], forms_an_epoch: int = 1
    ) -> Step:
        options = self.options
        epochs = options.epochs or math.ceil(
            recipe.epochs_for(len(self.rows), len(self.labels)) / forms_an_epoch
        )
        rate = options.learning_rate or recipe.learning_rate_for(start.width, bool(options.lora))
        schedule = Schedule(
            epochs, recipe.BATCH_SIZE, 1, rate, "linear", WEIGHT_DECAY, 1.0, options.lora, WARMUP
        )

        def make(folder: Path, work: Path) -> None:
            rows, values = self._forms(self.seen_rows), unedited_values(self.rows, self.targets)
            forms = len(rows) // len(self.rows)
            labels = (
                rows["label"].replace_strict({label: n for n, label in enumerate(self.labels)}).to_numpy()
            )
            attributes = None if values is None else np.tile(values, forms)
            run = Run(
                name="Training",
                new_classifier=lambda: make_classifier(
                    start.new_model(), detect_hardware(), start.tokenizing.max_length
                ),
                train=Examples(start.tokenizing(texts_in(rows)), labels, attributes, forms=forms),
                pools={},
                schedule=schedule,
                seed=self.seed,
                work=work,
                save_every_seconds=SAVE_EVERY_SECONDS,
            )
            with _own_accelerator():
                start.save(train(method(run))[0].model, folder)

        texts = epochs * len(self.rows) * forms_an_epoch
        work = TRAINING_COST * texts * start.weights / (self.own or start).weights
        settings = f"{epochs} epochs at a rate of {rate:g}" + (
            f", with LoRA of rank {options.lora}" if options.lora else ""
        )
        return Step(
            name, make, texts, work, bool(self.base and start.new_model is self.base.new_model), settings
        )
