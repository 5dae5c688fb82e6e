"""Tables as Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from shortcut_probe.report.latex import floats

MISSING = "missing"  # a job that has not finished; "-" is a cell that the study does not have
TEXT_COLUMNS = {"Task", "Model", "Method", "Set", "Tuned on", "Training rows", "Trial", "Against", "Over"}
TEXT_COLUMNS |= {"Extra labels", "Settings", "Claim", "Verdict", "Scale", "Cell", "Label", "Cue", "Part"}
TEXT_COLUMNS |= {"Study", "Design", "Stage"}


@dataclass(frozen=True)
class Panel:
    caption: str
    rows: list[dict[str, str]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    @property
    def cells(self) -> list[list[str]]:
        columns = self.columns
        return [[str(row.get(name, "-")) for name in columns] for row in self.rows]

    def markdown(self) -> str:
        alignment = ["left" if name in TEXT_COLUMNS else "right" for name in self.columns]
        return tabulate(self.cells, self.columns, "pipe", disable_numparse=True, colalign=alignment)

    def latex(self, label: str) -> str:
        return floats(
            self.caption, label, self.columns, self.cells, [name in TEXT_COLUMNS for name in self.columns]
        )


def number(value: float | None, digits: int = 1, in_brackets: float | None = None) -> str:
    if value is None:
        return MISSING
    return f"{value:.{digits}f}" + ("" if in_brackets is None else f" ({in_brackets:.{digits}f})")


def write_panels(stem: Path, panels: Sequence[Panel], notes: Sequence[str]) -> None:
    notes = [" ".join(note.split()) for note in notes]  # they may quote a user's columns and labels
    escaped = [re.sub(r"([\\`*<\[|&])", r"\\\1", note) for note in notes]
    markdown = [f"{panel.caption}\n\n{panel.markdown()}" for panel in panels if panel.rows]
    label = f"tab:{stem.parent.parent.name}:{stem.name}"  # with the study's name: a paper may input several
    latex = [
        panel.latex(label if number == 1 else f"{label}-{number}")
        for number, panel in enumerate(panels, 1)
        if panel.rows
    ]
    stem.with_suffix(".md").write_text("\n\n".join([*markdown, *escaped]) + "\n", encoding="utf-8")
    stem.with_suffix(".tex").write_text(
        "\n\n".join([*latex, *(f"% {n}" for n in notes)]) + "\n", encoding="utf-8"
    )


def write_notes(folder: Path, notes: Sequence[str]) -> None:
    (folder / "notes.txt").write_text("".join(f"{note}\n" for note in notes), encoding="utf-8")
