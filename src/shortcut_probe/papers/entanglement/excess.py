"""How much of a model's CDRE is evidence that biased training has entangled the cue with the label.

CDRE, the cosine between a probe for the label and one for the cue, can be high for three other reasons. Each
has a value that shows it:

- Two fitted directions are never quite unrelated. The *null* is CDRE's 95th percentile for a shuffled cue.
- The probe rows may be built so that both probes read the cue. The first *control* is CDRE for random labels.
- The cue and the label may be related in any model. The second control is CDRE after training with no bias.

CDRE's *excess* is how far it is above the highest of the three.
"""

import polars as pl

EXCESS_RULE = (
    "CDRE's excess is how far it is above the highest of its null, its final value for random labels, and "
    "the unbiased model's."
)
CONTROL_NAMES = {"random": "CDRE for random labels", "unbiased": "the unbiased model's CDRE"}


def cdre_excess(design: str, suffix: str = "") -> pl.Expr:
    """Return the excess under one design of the probe rows, from the columns that end in `suffix`.

    A control that was not measured is left out, so the result is then too high, if anything.
    """
    null = pl.col(f"null_p95_{design}{suffix}")
    controls = [pl.col(f"cdre_{design}_{control}{suffix}") for control in CONTROL_NAMES]
    # The maximum skips missing values. The clip keeps the result missing if the null itself is.
    highest = null.clip(lower_bound=pl.max_horizontal(null, *controls))
    return pl.col(f"cdre_{design}{suffix}") - highest


def missing_control(runs: pl.DataFrame, design: str, suffix: str = "") -> str | None:
    """Return a sentence that names a control which some of these runs lack, or None if they have both."""
    for control, name in CONTROL_NAMES.items():
        if runs[f"cdre_{design}_{control}{suffix}"].has_nulls():
            return f"{name} was not measured"
    return None
