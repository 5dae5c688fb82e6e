"""Two models' scores side by side."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from shortcut_probe.effects.contrasts import USUAL
from shortcut_probe.repairing.scores import ModelScores
from shortcut_probe.report.results import printable
from shortcut_probe.stats import Estimate

TITLES = {
    "in_distribution": "Accuracy, rows as they are",
    "in_distribution_f1": "Macro F1, rows as they are",
    "neutral": "Accuracy, cues saying nothing",
    "worst_group": "Worst group",
    "unseen_worst_group": "Worst group (our edits), other forms of the cues",
}
EDITS = " (our edits)"


def side_by_side(
    first: ModelScores, second: ModelScores | None, change: ModelScores | None
) -> list[list[Any]]:
    """Each row is a title and three estimates. Without a second model, it is a title and one."""
    columns = [scores for scores in (first, second, change) if scores]
    rows = [
        [title + EDITS * (key in first.from_edits), *(getattr(s, key) for s in columns)]
        for key, title in TITLES.items()
        if getattr(first, key)
    ]
    return rows + [
        [f"Gap{EDITS * cue.edited}, {cue.name}", *(scores.cues[number].gap for scores in columns)]
        for number, cue in enumerate(first.cues)
        if cue.form == USUAL
    ]


def as_text(rows: Sequence[Sequence[Any]], headings: Sequence[str]) -> list[str]:
    def cell(figure: Estimate, sign: str) -> str:
        return f"{figure.value:{sign}z.1f} ({figure.low:z.0f} to {figure.high:z.0f})"

    cells = [[printable(title, 48), *map(cell, figures, ("", "", "+"))] for title, *figures in rows]
    return str(tabulate(cells, headings[: len(cells[0])], "plain", disable_numparse=True)).splitlines()
