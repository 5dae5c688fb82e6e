"""The HTML templates. Every value is escaped, so that users' text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template


def template(path: str, trim_blocks: bool = False) -> Template:
    """`path` starts at the package's folder."""
    loader = PackageLoader("shortcut_probe", ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=trim_blocks
    )
    return environment.get_template(path)
