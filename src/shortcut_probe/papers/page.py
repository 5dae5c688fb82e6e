"""A study as one HTML file that needs nothing else. The tables leave its text, and the figures finish it."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from shortcut_probe.files import atomic, read_json, write_json
from shortcut_probe.migrations import upgraded_page_text
from shortcut_probe.papers.claims import METHOD, Claim
from shortcut_probe.papers.published import MARK, Paper
from shortcut_probe.report.templates import template
from shortcut_probe.report.typesetting import TEXT_COLUMNS, Panel

TEXT = "report.json"


def write_text(
    folder: Path,
    paper: Paper,
    claims: Sequence[Claim],
    sections: Mapping[str, Sequence[Panel]],
    notes: Sequence[str],
    legends: Mapping[str, str] | None = None,
    claims_first: bool = True,
) -> None:
    """`legends` stand under the sections with their titles."""
    shown = {title: [_table(panel) for panel in panels if panel.rows] for title, panels in sections.items()}
    fields = ("statement", "rule", "verdict", "scale", "tally", "reason", "obstacle")
    verdicts = [
        {name: getattr(claim, name) for name in fields} | {"evidence": _table(claim.evidence)}
        for claim in claims
    ]
    text: dict[str, Any] = {
        "citation": paper.citation,
        "claims": verdicts,
        "notes": list(notes),
        "legends": legends or {},
    }
    text["claims_first"] = claims_first
    write_json(
        folder / TEXT, text | {"sections": {title: tables for title, tables in shown.items() if tables}}
    )


def _table(panel: Panel) -> dict[str, Any]:
    return {"caption": panel.caption, "columns": panel.columns, "rows": panel.cells}


def write_page(path: Path, tables: Path, figures: Mapping[Path, str]) -> None:
    """`figures` are pictures, with their captions."""
    page = template("papers/page.html", trim_blocks=True).render(
        upgraded_page_text(read_json(tables / TEXT)),
        name=path.parent.name,
        figures=[(caption, _embedded(file)) for file, caption in figures.items()],
        method=METHOD,
        mark=MARK,
        text_columns=TEXT_COLUMNS,
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def _embedded(file: Path) -> str:
    with Image.open(file) as picture:
        picture.convert("RGB").save(small := io.BytesIO(), "WEBP", quality=70)
    return base64.b64encode(small.getvalue()).decode()
