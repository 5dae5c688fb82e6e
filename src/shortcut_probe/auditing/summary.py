"""The audit in a few lines of Markdown, for a pull request.

The summary quotes no rows. But the names of cues and labels come from the user's data, so they are put in
code spans, where a code host cannot turn them into markup, links, mentions or emoji.
"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shortcut_probe.auditing.reporting.brief import Brief
from shortcut_probe.auditing.reporting.sentences import details
from shortcut_probe.report.results import printable

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult

HEADING = "### Shortcut audit"  # it also marks a file as ours, so it must never change
MAX_NAME_LENGTH = 80
WORD = r"[^\s()]+?(?=[.,:;?]?(?:[\s()]|$))"  # up to a space or a bracket, without its final punctuation
HARMLESS = r"[^\W\d_]+(?:'s)?|-?\d[\d.,]*%?|[.,:;?]"  # letters alone, a number, or one punctuation mark


def is_a_summary(path: Path) -> bool:
    """Return whether an audit wrote this file, even if it has been changed since."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(HEADING)) == HEADING


def summary(result: "AuditResult") -> str:
    """Return the text of summary.md: what the terminal shows, without the examples and the flags."""
    brief = Brief.of(result)
    names = [cue.name for cue in result.cues]
    if result.drift:
        names += [cue.name for cue in result.drift.cues]
    escape = partial(_escape_prose, cue_names=names)
    numbers = [f"- {number.title}: **{number.value}** ({escape(number.remark)})" for number in brief.numbers]
    cues = [
        f"{_code_span(printable(note.cue.name, MAX_NAME_LENGTH))} ({note.kind}). {escape(note.text)}"
        for note in brief.cues
    ]
    blocks = [
        HEADING,
        escape(brief.verdict),
        "\n".join(numbers),
        *cues,
        f"**Next:** {escape(brief.next_step)}",
    ]
    blocks += map(escape, [*brief.doubts, *details(result)])
    return "\n\n".join(filter(None, blocks)) + "\n"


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


def _code_span(text: str) -> str:
    """Return a code span whose fence is longer than any run of backticks in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest + 1)
    padding = " " if longest else ""
    return f"{fence}{padding}{text}{padding}{fence}"
