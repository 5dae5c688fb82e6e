"""The audit in a few lines of Markdown, for a pull request. It quotes no rows."""

import re
from collections.abc import Sequence
from pathlib import Path

from shortcut_probe.auditing.policy import NO_RELIANCE
from shortcut_probe.auditing.reliance import Reliance
from shortcut_probe.report.results import printable
from shortcut_probe.stats import Estimate

HEADING = "### Shortcut audit"
MOST_CUES = 8
PLAIN_WORD = r"[^\W\d_]+(?:'s)?|-?\d[\d.,]*%?"  # no code host makes markup, a link or an emoji of these


def is_a_summary(path: Path) -> bool:
    """Return whether an audit wrote this file, even if it has been changed since."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(HEADING)) == HEADING


def summary(sentence: str, doubts: Sequence[str], cues: Sequence[Reliance]) -> str:
    names = [cue.name for cue in cues]
    lines = [HEADING, "", *(f"{_sentence(line, names)}\n" for line in [sentence, *doubts])]
    if shown := [cue for cue in cues if cue.status != NO_RELIANCE][:MOST_CUES]:
        lines += ["| Cue | Points at | Status | Cost | Gap |", "|---|---|---|--:|--:|"]
        for cue in shown:
            status = cue.status + (f", {cue.change}" if cue.change and cue.is_shortcut else "")
            cells = _cell(cue.name, 80), _cell(cue.label, 40), status, _figure(cue.cost), _figure(cue.gap)
            lines.append(f"| {' | '.join(cells)} |")
        lines.append(
            "\nThe *cost* is the accuracy that would go if the cue stopped predicting the label. The *gap* "
            "is how much less accurate the model is where the cue misleads. Both are in points, with 95% "
            "intervals.\n"
        )
    return "\n".join(lines)


def _figure(figure: Estimate | None) -> str:
    return f"{figure.value:z.0f} ({figure.low:z.0f} to {figure.high:z.0f})" if figure else "-"


def _sentence(text: str, names: Sequence[str]) -> str:
    """Put each cue's name in a code span, and any other word that is not plain, since it may be a user's."""
    longest_first = sorted({printable(name) for name in names}, key=len, reverse=True)
    whole_names = "".join(rf"(?<=\(){re.escape(name)}(?=\))|" for name in longest_first)
    word = r"[^\s()]+?(?=[.,:;?]?(?:[\s()]|$))"

    def shown(found: re.Match[str]) -> str:
        is_plain = re.fullmatch(f"{PLAIN_WORD}|[.,:;?]", found[0]) and found[0] not in longest_first
        return found[0] if is_plain else _code(found[0])

    return re.sub(whole_names + word, shown, printable(text))


def _cell(text: str, limit: int) -> str:
    return _code(printable(text, limit)).replace("|", r"\|")


def _code(text: str) -> str:
    """Return a code span, whose fence is longer than any run of backticks in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest + 1)
    padding = " " if longest else ""
    return f"{fence}{padding}{text}{padding}{fence}"
