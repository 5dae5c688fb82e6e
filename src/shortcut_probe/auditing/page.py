"""The audit as one HTML file that needs nothing else."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure

from shortcut_probe.report.style import colour, house_style
from shortcut_probe.report.templates import template


def render(result: dict[str, Any], is_whole_page: bool = True) -> str:
    chart = result["cdre"] and _chart(result["cdre"]["layers"])
    extra = {"chart": chart, "is_whole_page": is_whole_page}
    return template("auditing/report.html").render(result | extra)


def _chart(layers: list[dict[str, float]]) -> str:
    numbers, picture = [row["layer"] for row in layers], io.BytesIO()
    with house_style():
        figure = Figure(figsize=(6, 2.4), layout="constrained")
        panel = figure.subplots()
        panel.plot(numbers, [row["cdre"] for row in layers], marker="o", color=colour(0), label="CDRE")
        panel.fill_between(
            numbers, 0, [row["null_p95"] for row in layers], color="0.85", label="What chance gives (95%)"
        )
        panel.set(xlabel="Layer (0 is the embeddings)", ylabel="CDRE", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        figure.savefig(picture, format="png", dpi=160)
    return base64.b64encode(picture.getvalue()).decode()
