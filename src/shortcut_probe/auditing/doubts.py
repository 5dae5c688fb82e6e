"""Why a pass could not be trusted."""

from collections.abc import Iterator, Sequence

import polars as pl

from shortcut_probe.auditing.policy import POLICY, TOO_FEW
from shortcut_probe.auditing.reliance import KNOWN, Reliance
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.stats import MIN_GROUP

MIN_ROWS, COMMON = 4 * MIN_GROUP, 0.05
UNSPLIT_SCRIPTS = ("Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
CAPPED = "--max-calls left too few answers to finish. Raise it."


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
