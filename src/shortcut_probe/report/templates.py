"""Load the Jinja templates of the HTML pages. Every value is escaped, so that users' text stays text."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup


def template(path: str, trim_blocks: bool = False) -> Template:
    """Load a template by its path within the package, such as "auditing/report.html"."""
    environment = Environment(
        loader=PackageLoader("shortcut_probe", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=trim_blocks,
    )
    environment.globals["highlighted"] = highlighted
    return environment.get_template(path)


def highlighted(text: str, spans: Sequence[Sequence[int]], limit: int) -> Markup:
    """Return HTML for up to `limit` characters of the text around its first span, with the spans marked.

    `spans` are the (start, end) offsets of characters, in order. An ellipsis shows where the text is cut.
    """
    start = 0
    if spans and spans[0][1] > limit:
        start = max(0, spans[0][0] - limit // 3)
    end = min(len(text), start + limit)

    parts = ["…"] if start else []
    position = start
    for span_start, span_end in spans:
        if position <= span_start < end:
            parts.append(text[position:span_start])
            position = min(span_end, end)
            parts.append(Markup("<mark>{}</mark>").format(text[span_start:position]))
    parts.append(text[position:end])
    if end < len(text):
        parts.append("…")
    return Markup().join(parts)  # this escapes every part but the marks
