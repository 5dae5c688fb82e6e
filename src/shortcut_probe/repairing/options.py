"""What a user can say about a repair, beyond what an audit is told."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shortcut_probe.errors import UserError, suggest

STEPS = {
    "head": "a new head",
    "continue": "continued training",
    "base": "training from the base",
    "refit": "fitting it again on corrected rows",
    "adjust": "adjusting for the cue in training",
    "subsample": "training on a balanced subsample",
    "production": "training on production's text as well",
    "groupdro": "GroupDRO",
    "poe": "a product of experts",
    "removal": "removing the cue in the tokenizer",
}


@dataclass(frozen=True)
class RepairOptions:
    base: str | None = None
    steps: Sequence[str] = ()  # or else the default ones
    lora: int = 0
    epochs: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if unknown := [step for step in self.steps if step not in STEPS]:
            raise UserError(f"--steps: there is no step '{unknown[0]}'. {suggest(unknown[0], STEPS)}")
        if list(self.steps) == ["base"] and not self.base:
            raise UserError("--steps base needs --base, the model that yours was fine-tuned from.")
        if self.lora < 0 or (self.epochs is not None and self.epochs < 1):
            raise UserError("--lora and --epochs take a whole number, 1 or more.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise UserError("--learning-rate takes a number above 0, such as 5e-5.")
