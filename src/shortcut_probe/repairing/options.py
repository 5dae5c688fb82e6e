"""The options that only a repair takes. Those that it shares with an audit are in the `Request`.

A step is one way to repair a model. `--help` lists the steps, so this module must stay quick to import.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shortcut_probe.errors import UserError, suggest

# Each step's name in --steps -> the words for it in a sentence. These train the cues out.
CUE_STEPS = {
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
# These train on the user's labels for production. Where the labels cannot tell two apart, the first wins.
LABEL_STEPS = {
    "taught": "training on your labels, and on guesses for the rest of production",
    "weighted": "training on your labels, with extra weight",
    "edited": "training on your labels, with the changed cues edited",
    "labels": "training on your labels",
}
STEPS = CUE_STEPS | LABEL_STEPS


@dataclass(frozen=True)
class RepairOptions:
    """Which steps a repair tries, and how it trains. Values that make no sense raise `UserError`."""

    base: str | None  # the folder or hub id of the pretrained model that the user's was fine-tuned from
    steps: Sequence[str]  # keys of STEPS; if it is empty, the default steps are tried
    lora: int  # the rank of LoRA, or 0 if the user did not ask for LoRA
    epochs: int | None  # None leaves it to the repair
    learning_rate: float | None  # None leaves it to the repair

    def __post_init__(self) -> None:
        for step in self.steps:
            if step not in STEPS:
                raise UserError(f"--steps: there is no step '{step}'. {suggest(step, STEPS)}")
        if list(self.steps) == ["base"] and not self.base:
            raise UserError("--steps base needs --base, the model that yours was fine-tuned from.")
        if self.lora < 0 or (self.epochs is not None and self.epochs < 1):
            raise UserError("--lora and --epochs take a whole number, 1 or more.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise UserError("--learning-rate takes a number above 0, such as 5e-5.")
