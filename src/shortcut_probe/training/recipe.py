"""How a user's model is trained, unless they say otherwise. It was chosen on the zoo's development half."""

import math

BATCH_SIZE = 16
MIN_STEPS, STEPS_A_CLASS, MAX_EPOCHS = 350, 16, 10
SMALL_SET = 20_000  # rows. A larger set is seen twice, and a smaller one three times or more.


def learning_rate_for(width: int, has_lora: bool = False) -> float:
    """Wider models need lower rates: 1.5e-4 for MiniLM, 5e-5 for BERT, 1e-5 at a billion weights."""
    rate = 5e-5 * (768 / width) ** 1.6
    return float(f"{min(max(6 * rate, 2e-4) if has_lora else rate, 3e-3):.1e}")


def epochs_for(rows: int, classes: int, is_adjusted: bool = False) -> int:
    """Adjusted logits stop working once the few rows that conflict have been learned by heart."""
    needed = math.ceil(max(MIN_STEPS / (1 + is_adjusted), STEPS_A_CLASS * classes) * BATCH_SIZE / rows)
    return min(max(needed, 3 if rows < SMALL_SET else 2), MAX_EPOCHS)
