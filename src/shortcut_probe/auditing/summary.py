"""The audit in a few lines of Markdown, for a pull request.

The summary quotes no rows. But the names of cues and labels come from the user's data, so they are put in
code spans, where a code host cannot turn them into markup, links, mentions or emoji.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.policy.cues import NO_RELIANCE
from shortcut_probe.production.drift import Drift
from shortcut_probe.report.results import printable
from shortcut_probe.stats import Estimate

HEADING = "### Shortcut audit"  # it also marks a file as ours, so it must never change
MAX_CUES = 8
MAX_NAME_LENGTH = 80
MAX_LABEL_LENGTH = 40
WORD = r"[^\s()]+?(?=[.,:;?]?(?:[\s()]|$))"  # up to a space or a bracket, without its final punctuation
HARMLESS = r"[^\W\d_]+(?:'s)?|-?\d[\d.,]*%?|[.,:;?]"  # letters alone, a number, or one punctuation mark
LEGEND = (
    "The *cost* is the accuracy that would be lost if the cue stopped predicting the label. The *gap* is how "
    "much less accurate the model is where the cue misleads. Both are in points, with 95% intervals."
)


def is_a_summary(path: Path) -> bool:
    """Return whether an audit wrote this file, even if it has been changed since."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(HEADING)) == HEADING


def summary(paragraphs: Sequence[str], cues: Sequence[Reliance], drift: Drift | None = None) -> str:
    """Return the text of summary.md: these paragraphs, and a table of the first cues."""
    names = [cue.name for cue in cues]
    if drift:
        names += [cue.name for cue in drift.cues]
    lines = [HEADING, ""]
    for paragraph in paragraphs:
        lines += [_escape_prose(paragraph, names), ""]
    shown = [cue for cue in cues if cue.status != NO_RELIANCE][:MAX_CUES]
    if shown:
        lines += ["| Cue | Points at | Status | Cost | Gap |", "|---|---|---|--:|--:|"]
        lines += [*map(_table_row, shown), "", LEGEND, ""]
    return "\n".join(lines)


def _table_row(cue: Reliance) -> str:
    """Return one cue as a row of the Markdown table. Only a shortcut shows its change since a baseline."""
    cells = [
        _code_cell(cue.name, MAX_NAME_LENGTH),
        _code_cell(cue.label, MAX_LABEL_LENGTH),
        f"{cue.status}, {cue.change}" if cue.change and cue.is_shortcut else cue.status,
        _with_interval(cue.cost),
        _with_interval(cue.gap),
    ]
    return f"| {' | '.join(cells)} |"


def _with_interval(figure: Estimate | None) -> str:
    return f"{figure.value:z.0f} ({figure.low:z.0f} to {figure.high:z.0f})" if figure else "-"


def _escape_prose(text: str, cue_names: Sequence[str]) -> str:
    """Put in a code span each cue's name that stands in brackets, and any word that is not harmless.

    Such a word may have come from the user's data.
    """
    longest_first = sorted({printable(name) for name in cue_names}, key=len, reverse=True)
    names_in_brackets = [rf"(?<=\(){re.escape(name)}(?=\))" for name in longest_first]

    def escape(match: re.Match[str]) -> str:
        is_harmless = re.fullmatch(HARMLESS, match[0]) and match[0] not in longest_first
        return match[0] if is_harmless else _code_span(match[0])

    return re.sub("|".join([*names_in_brackets, WORD]), escape, printable(text))


def _code_cell(text: str, max_length: int) -> str:
    """Return a code span for a table's cell, in which a bare | would end the cell."""
    return _code_span(printable(text, max_length)).replace("|", r"\|")


def _code_span(text: str) -> str:
    """Return a code span whose fence is longer than any run of backticks in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest + 1)
    padding = " " if longest else ""
    return f"{fence}{padding}{text}{padding}{fence}"
