"""Write a study's tables as Markdown, and as LaTeX that is ready for a paper.

A table is made of one or more panels, each with its own caption and rows. The LaTeX needs the packages
booktabs and graphicx.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

MISSING = "missing"  # the cell of a job that has not finished; "-" is a cell that the study does not have
# These columns hold words and are aligned left. All others hold numbers and are aligned right.
TEXT_COLUMNS = {"Task", "Model", "Method", "Set", "Tuned on", "Training rows", "Trial", "Against", "Over"}
TEXT_COLUMNS |= {"Extra labels", "Settings", "Claim", "Verdict", "Scale", "Cell", "Label", "Cue", "Part"}
TEXT_COLUMNS |= {"Study", "Design", "Stage", "Fault", "Largest model", "Signal", "Needs", "Erased"}

LINES_PER_PAGE = 36
WRAP_ABOVE_CHARACTERS = 45  # a column with a longer cell is wrapped
LINES_PER_WRAPPED_ROW = 3
LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Panel:
    """One captioned part of a table. Each row maps the names of columns to cells, and may lack some."""

    caption: str
    rows: list[dict[str, str]]

    @property
    def columns(self) -> list[str]:
        """The names of the columns, in the order in which the rows first have them."""
        return list(dict.fromkeys(name for row in self.rows for name in row))

    @property
    def cells(self) -> list[list[str]]:
        """Each row as a list with a cell for every column, which is "-" where the row has none."""
        columns = self.columns
        return [[str(row.get(name, "-")) for name in columns] for row in self.rows]

    def markdown(self) -> str:
        """Return the rows as a Markdown table, without the caption."""
        alignment = ["left" if name in TEXT_COLUMNS else "right" for name in self.columns]
        return tabulate(self.cells, self.columns, "pipe", disable_numparse=True, colalign=alignment)

    def latex(self, label: str) -> str:
        """Return the panel as a LaTeX float with this label. A long panel continues in further floats."""
        cells = self.cells
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        layout = "".join(map(_latex_column_type, self.columns, widths))
        rows_per_page = LINES_PER_PAGE
        if max(widths) > WRAP_ABOVE_CHARACTERS:
            rows_per_page //= LINES_PER_WRAPPED_ROW

        label = re.sub(r"[^A-Za-z0-9:.]+", "-", label)
        caption = _latex_text(re.sub(r"^Table \d+\. ", "", self.caption))  # LaTeX numbers its tables itself
        pages = [cells[start : start + rows_per_page] for start in range(0, len(cells), rows_per_page)]
        floats = [_latex_float(caption, label, layout, self.columns, pages[0])]
        continued = rf"Table~\ref{{{label}}}, continued."
        for page_number, rows in enumerate(pages[1:], 2):
            floats.append(_latex_float(continued, f"{label}:{page_number}", layout, self.columns, rows))
        return "\n".join(floats)


def _latex_column_type(name: str, width: int) -> str:
    """Return tabular's code for a column whose longest cell has `width` characters."""
    if width > WRAP_ABOVE_CHARACTERS:
        return r"p{0.4\linewidth}"
    return "l" if name in TEXT_COLUMNS else "r"


def _latex_float(caption: str, label: str, layout: str, header: list[str], rows: list[list[str]]) -> str:
    """Return one float, scaled down to the line if it is too wide. The caption must be LaTeX already."""
    lines = [
        r"\begin{table}[tbp]",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\label{{{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *map(_latex_row, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _latex_row(cells: list[str]) -> str:
    return " & ".join(map(_latex_text, cells)) + r" \\"


def _latex_text(text: str) -> str:
    """Escape plain text for LaTeX, on one line, with a true minus sign before each negative number."""
    escaped = " ".join(text.split()).translate(str.maketrans(LATEX_ESCAPES))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def number(value: float | None, digits: int = 1, in_brackets: float | None = None) -> str:
    """Format a table's cell, such as "81.3" or "81.3 (0.4)". None stands for a job that has not finished."""
    if value is None:
        return MISSING
    if in_brackets is None:
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} ({in_brackets:.{digits}f})"


def write_panels(stem: Path, panels: Sequence[Panel], notes: Sequence[str]) -> None:
    """Write the panels that have rows to `stem`.md and `stem`.tex, followed by the notes.

    `stem` lies in a subfolder of the study's folder. In the LaTeX file, the notes are comments.
    """
    study_name = stem.parent.parent.name
    label = f"tab:{study_name}:{stem.name}"  # a paper may include the same table of several studies
    markdown = []
    latex = []
    for position, panel in enumerate(panels, 1):
        if panel.rows:
            markdown.append(f"{panel.caption}\n\n{panel.markdown()}")
            latex.append(panel.latex(label if position == 1 else f"{label}-{position}"))
    for note in notes:
        # A note may quote the user's columns and labels, which must not be taken for markup.
        one_line = " ".join(note.split())
        markdown.append(re.sub(r"([\\`*<\[|&])", r"\\\1", one_line))
        latex.append(f"% {one_line}")
    stem.with_suffix(".md").write_text("\n\n".join(markdown) + "\n", encoding="utf-8")
    stem.with_suffix(".tex").write_text("\n\n".join(latex) + "\n", encoding="utf-8")


def write_notes(folder: Path, notes: Sequence[str]) -> None:
    """Write a study's notes to notes.txt in this folder, one a line."""
    (folder / "notes.txt").write_text("".join(f"{note}\n" for note in notes), encoding="utf-8")
