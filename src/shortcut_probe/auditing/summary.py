"""The audit in a few lines of Markdown, for a pull request. It quotes no rows."""

import re
from collections.abc import Sequence

from shortcut_probe.auditing.policy import NO_RELIANCE
from shortcut_probe.auditing.reliance import Reliance
from shortcut_probe.report.results import printable
from shortcut_probe.stats import Estimate

MOST_CUES = 8


def summary(sentence: str, doubts: Sequence[str], cues: Sequence[Reliance]) -> str:
    lines = ["### Shortcut audit", "", *(f"{_text(line)}\n" for line in [sentence, *doubts])]
    if shown := [cue for cue in cues if cue.status != NO_RELIANCE][:MOST_CUES]:
        lines += ["| Cue | Points at | Status | Cost | Gap |", "|---|---|---|--:|--:|"]
        for cue in shown:
            status = cue.status + (f", {cue.change}" if cue.change and cue.is_shortcut else "")
            cells = _text(cue.name, 80), _text(cue.label, 40), status, _figure(cue.cost), _figure(cue.gap)
            lines.append(f"| {' | '.join(cells)} |")
        lines.append(
            "\nThe *cost* is the accuracy that would go if the cue stopped predicting the label. The *gap* "
            "is how much less accurate the model is where the cue misleads. Both are in points, with 95% "
            "intervals.\n"
        )
    return "\n".join(lines)


def _figure(figure: Estimate | None) -> str:
    return f"{figure.value:z.0f} ({figure.low:z.0f} to {figure.high:z.0f})" if figure else "-"


def _text(text: str, limit: int | None = None) -> str:
    """A word joiner keeps a code host from making a mention or a link of it, as a backslash would not."""
    escaped = re.sub(r"[\\`*_<>\[\]|~&$]", r"\\\g<0>", printable(text, limit))
    return re.sub(r"(?<=[@#])|(?<=\w:)(?=[/\w]+:|//)|(?<=www)(?=\.)", "\N{WORD JOINER}", escaped)
