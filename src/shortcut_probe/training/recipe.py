"""The default hyperparameters for training a user's model, in `repair` and in the study that an audit writes.

They were chosen on the development half of the benchmark models in benchmarks/zoo.
"""

import math

BATCH_SIZE = 16

BERT_WIDTH = 768
BERT_RATE = 5e-5
WIDTH_EXPONENT = 1.6  # the learning rate falls with this power of the model's width
LORA_RATE_FACTOR = 6
MIN_LORA_RATE = 2e-4
MAX_RATE = 3e-3

MIN_STEPS = 350
MIN_STEPS_PER_CLASS = 16
MAX_EPOCHS = 10
LARGE_SET_ROWS = 20_000  # a set of this size gets at least two epochs, and a smaller one at least three


def learning_rate_for(width: int, has_lora: bool = False) -> float:
    """Return the learning rate for a model of this hidden size, rounded to two significant digits.

    Wider models need lower rates: 1.5e-4 for MiniLM, 5e-5 for BERT, and 1e-5 at a billion weights.
    """
    rate = BERT_RATE * (BERT_WIDTH / width) ** WIDTH_EXPONENT
    if has_lora:
        rate = max(LORA_RATE_FACTOR * rate, MIN_LORA_RATE)
    return float(f"{min(rate, MAX_RATE):.1e}")


def epochs_for(rows: int, classes: int, is_adjusted: bool = False) -> int:
    """Return enough epochs to reach a least number of optimiser steps, but no more than MAX_EPOCHS.

    `is_adjusted` means training with logit adjustment, which halves MIN_STEPS. That method stops working once
    the model has memorised the few rows whose cue points away from their label.
    """
    min_steps = MIN_STEPS / 2 if is_adjusted else MIN_STEPS
    steps = max(min_steps, MIN_STEPS_PER_CLASS * classes)
    epochs = math.ceil(steps * BATCH_SIZE / rows)
    min_epochs = 3 if rows < LARGE_SET_ROWS else 2
    return min(max(epochs, min_epochs), MAX_EPOCHS)
