"""Why a pass could not be trusted."""

from collections.abc import Iterator, Sequence

import polars as pl

from shortcut_probe.auditing.policy import POLICY, TOO_FEW
from shortcut_probe.auditing.reliance import KNOWN, Reliance
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.production.forecast import Forecast
from shortcut_probe.stats import MIN_GROUP, Estimate

MIN_ROWS, COMMON = 4 * MIN_GROUP, 0.05
UNSPLIT_SCRIPTS = ("Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
CAPPED = "--max-calls left too few answers to finish. Raise it."
MOST_UNKNOWN = 20  # percent of production
ASK_FOR_LABELS = "Fill in the labels of the audit's to_label.csv, and add that file as --labelled."


def unknown_in_production(forecast: Forecast | None, auc: float | None) -> str | None:
    """Say why the accuracy in production is not known, if it is not. `auc` is None with no production."""
    if auc is None:
        return None
    if forecast is None:
        return (
            "There is no forecast, since production is another kind of text than --data: a bag of words "
            f"tells them apart (AUC {auc:.2f}). {ASK_FOR_LABELS}"
        )
    if forecast.unknown <= MOST_UNKNOWN:
        return None
    if forecast.labelled_rows:
        return (
            f"Your labels leave out {forecast.unknown:.0f}% of production, so its accuracy is not known. "
            "Label every row of to_label.csv, and keep the --max-rows of the audit that wrote it."
        )
    return (
        f"The accuracy on {forecast.unknown:.0f}% of production cannot be guessed, since that is copies of a "
        f"few texts, or of a class that the labelled rows lack. {ASK_FOR_LABELS}"
    )


def may_fall(fall: Estimate | None, limit: float) -> Iterator[str]:
    """Doubt a fall in production that the user's labels show, and that seems to be over the limit."""
    if fall and 0 < fall.low <= limit < fall.value:
        yield (
            f"Your labels show that accuracy falls in production, by about {fall.value:.0f} points "
            f"({fall.low:.0f} to {fall.high:.0f}), which may be over the limit of {limit:g}. Train on "
            "labelled text from production, or accept the fall by making this audit the baseline."
        )


def too_few_rows(cues: Sequence[Reliance], rows: int) -> Iterator[str]:
    for cue in cues:
        is_named = cue.evidence and cue.evidence.is_named
        if cue.status == TOO_FEW and (is_named or (would_matter(cue) and cue.change != KNOWN)):
            yield f"There are too few rows to test a cue ({cue.name}). {cue.reason}"
    if rows < MIN_ROWS:
        yield f"There are too few rows: the audit needs {MIN_ROWS} of --data, and has {rows}."


def would_matter(cue: Reliance) -> bool:
    """It is common, and a small gap would make it a shortcut."""
    is_likely = cue.evidence is not None and POLICY.bar(cue.evidence)[0] == POLICY.notable
    return is_likely and cue.train_coverage >= COMMON


def questions(cues: Sequence[Reliance]) -> Iterator[str]:
    for cue in filter(lambda cue: cue.is_question, cues):
        if cue.evidence and cue.evidence.marks_a_source:
            yield (
                f"Nearly all rows with the label {cue.label} seem to be of one source, which a cue marks "
                f"({cue.name}), so the model may only be telling sources apart. Should this decide the label?"
            )
            continue
        if cue.is_stray_that_holds:
            yield (
                f"The model follows a cue ({cue.name}) that nothing in its texts explains, but that goes "
                f"with the label {cue.label} in production too. Should this decide the label?"
            )
            continue
        assert cue.cost
        loss = (
            f"about {cue.cost.value:.0f}"
            if POLICY.is_costly(cue)
            else f"{max(cue.cost.low, 0):.0f} to {cue.cost.high:.0f}"
        )
        yield (
            f"The model leans on a cue ({cue.name}), and would lose {loss} points if that stopped going with "
            f"the label {cue.label}. Should this decide the label?"
        )


def too_little_tested(cues: Sequence[Reliance], rows: pl.DataFrame) -> Iterator[str]:
    if not any(cue.gap for cue in cues):
        yield "No cue could be measured. Name one with --cue, or give more rows."
    texts = texts_of(rows, BOTH)
    for script in UNSPLIT_SCRIPTS:
        if 2 * texts.str.contains(rf"\p{{{script}}}{{20}}").sum() > len(texts) / 2:
            yield (
                f"The audit cannot find words in the {script} script, which has no spaces between them. Put "
                "spaces there with a word splitter, and take them out again in your model's function."
            )
