"""The audit as one HTML page that needs no other file. The templates lie beside this module."""

import base64
import io
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from shortcut_probe.auditing.policy.cues import NO_RELIANCE
from shortcut_probe.auditing.policy.outcome import has_failed, is_all_clear
from shortcut_probe.auditing.reporting.brief import Brief, cues_to_report, slices_to_report
from shortcut_probe.auditing.reporting.sentences import (
    FAULT_BY_VERDICT,
    drift_paragraph,
    forecast_paragraph,
    role_paragraphs,
)
from shortcut_probe.report.style import colour, house_style
from shortcut_probe.report.templates import template

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult


def render_page(result: "AuditResult", is_whole_page: bool) -> str:
    """Return the report as a whole HTML document, or as a fragment for a notebook."""
    cues = result.cues if result.role else cues_to_report(result)
    return template("auditing/reporting/report.html").render(
        vars(result),
        is_whole_page=is_whole_page,
        tone=_tone(result),
        brief=Brief.of(result),
        reported_cues=cues,
        ranked_cues=[cue for cue in cues if cue.gap and (result.role or cue.status != NO_RELIANCE)],
        large_slices=slices_to_report(result),
        fault=FAULT_BY_VERDICT.get(result.verdict, ""),
        role_sentences=role_paragraphs(result),
        forecast_sentences=forecast_paragraph(result),
        drift_sentences=drift_paragraph(result),
        quotes_rows=result.quotes_rows,
        chart=_cdre_chart(result.cdre["layers"]) if result.cdre else None,
    )


def _tone(result: "AuditResult") -> str:
    """Return the CSS class that colours the headline. With none, it has the colour of a failure."""
    if has_failed(result):
        return ""
    return "clear" if is_all_clear(result) else "unsure"


def _cdre_chart(layers: list[dict[str, float]]) -> str:
    """Plot each layer's entanglement (CDRE) against what chance gives, and return the PNG in base 64."""
    depths = [layer["layer"] for layer in layers]
    values = [layer["cdre"] for layer in layers]
    by_chance = [layer["null_p95"] for layer in layers]
    picture = io.BytesIO()
    with house_style():
        figure = Figure(figsize=(6, 2.4), layout="constrained")
        panel = figure.subplots()
        panel.plot(depths, values, marker="o", color=colour(0), label="CDRE")
        panel.fill_between(depths, 0, by_chance, color="0.85", label="What chance gives (95%)")
        panel.set(xlabel="Layer (0 is the embeddings)", ylabel="CDRE", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        figure.savefig(picture, format="png", dpi=160)
    return base64.b64encode(picture.getvalue()).decode()
