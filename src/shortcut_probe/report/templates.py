"""The HTML templates. Every value is escaped, so that users' text stays text."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape


def template(path: str, trim_blocks: bool = False) -> Template:
    """`path` starts at the package's folder."""
    loader = PackageLoader("shortcut_probe", ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=trim_blocks
    )
    environment.globals["highlighted"] = highlighted
    return environment.get_template(path)


def highlighted(text: str, spans: Sequence[Sequence[int]], limit: int = 300) -> Markup:
    """About `limit` characters of the text around its first span, with every span in a <mark>."""
    start = 0 if not spans or spans[0][1] <= limit else max(0, spans[0][0] - limit // 3)
    end, parts = min(len(text), start + limit), [Markup("…")] * bool(start)
    for low, high in spans:
        if start <= low < end:
            parts += [escape(text[start:low]), Markup("<mark>{}</mark>").format(text[low : min(high, end)])]
            start = min(high, end)
    return Markup().join([*parts, text[start:end], "…" * (end < len(text))])
