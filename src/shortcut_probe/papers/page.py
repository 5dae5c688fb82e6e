"""Write a study's report: one HTML file that holds its own pictures and needs nothing else.

The report is made in two steps, because tables and figures are separate jobs. The job that makes the tables
stores the report's text in report.json. The job that draws the figures then fills page.html with both.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from shortcut_probe.files import atomic, read_json, write_json
from shortcut_probe.migrations import upgraded_page_text
from shortcut_probe.papers.claims import HOW_CLAIMS_ARE_JUDGED, Claim
from shortcut_probe.papers.published import PUBLISHED_MARK, Paper
from shortcut_probe.pipeline.store.study_folder import PAGE_TEXT
from shortcut_probe.report.templates import template
from shortcut_probe.report.typesetting import TEXT_COLUMNS, Panel

# The attributes of a claim that the page shows.
CLAIM_FIELDS = ("statement", "rule", "verdict", "scale", "tally", "reason", "largest_model")

Sections = Mapping[str, Sequence[Panel]]  # the tables of each section of the page, by its title


def write_page_text(
    folder: Path,
    paper: Paper | None,
    claims: Sequence[Claim],
    sections: Sections,
    notes: Sequence[str],
    legends: Mapping[str, str],
    claims_first: bool = True,
) -> None:
    """Store all of the report but its figures in the folder of tables.

    `sections` and `legends` are both by the section's title, and a legend is printed under its section.
    Tables without rows are left out, and so is a section that has no other table. `paper` is None if the
    study has no runs that the paper is about.
    """
    shown_sections = {}
    for title, panels in sections.items():
        if tables := [_panel_json(panel) for panel in panels if panel.rows]:
            shown_sections[title] = tables
    verdicts = [
        {name: getattr(claim, name) for name in CLAIM_FIELDS} | {"evidence": _panel_json(claim.evidence)}
        for claim in claims
    ]
    text = {
        "citation": paper.citation if paper else "",
        "claims": verdicts,
        "notes": list(notes),
        "legends": legends,
        "claims_first": claims_first,
        "sections": shown_sections,
    }
    write_json(folder / PAGE_TEXT, text)


def _panel_json(panel: Panel) -> dict[str, Any]:
    return {"caption": panel.caption, "columns": panel.columns, "rows": panel.cells}


def write_page(path: Path, tables: Path, figures: Mapping[Path, str]) -> None:
    """Write the report from the text in the folder `tables`. `figures` gives each picture's caption."""
    page = template("papers/page.html", trim_blocks=True).render(
        upgraded_page_text(read_json(tables / PAGE_TEXT)),
        name=path.parent.name,
        figures=[(caption, _base64_webp(file)) for file, caption in figures.items()],
        method=HOW_CLAIMS_ARE_JUDGED,
        published_mark=PUBLISHED_MARK,
        text_columns=TEXT_COLUMNS,
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def _base64_webp(file: Path) -> str:
    """Return a picture as text that the page can embed. Lossy WebP keeps the page small."""
    compressed = io.BytesIO()
    with Image.open(file) as picture:
        picture.convert("RGB").save(compressed, "WEBP", quality=70)
    return base64.b64encode(compressed.getvalue()).decode()
