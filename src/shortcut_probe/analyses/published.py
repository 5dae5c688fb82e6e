"""The papers' own figures. They are shown beside ours, and nothing is computed from them."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from shortcut_probe.report.typesetting import Panel

MARK = "(published)"


@dataclass(frozen=True)
class Paper:
    analysis: str

    @property
    def _data(self) -> dict[str, Any]:
        return tomllib.loads(
            (files(__package__) / self.analysis / "published.toml").read_text(encoding="utf-8")
        )

    @property
    def citation(self) -> str:
        return str(self._data["citation"])

    def beside(self, ours: Panel, name: str) -> Panel:
        """With the paper's models as further columns, or as further rows after ours of the same kind."""
        table = self._data[name]
        key, *columns = table["columns"]
        caption = f"{ours.caption} Published: {table['source']}"
        if "Model" not in table["columns"]:
            marked = [f"{column} {MARK}" for column in columns]
            theirs = {row[0]: dict(zip(marked, row[1:], strict=True)) for row in table["rows"]}
            return Panel(caption, [row | theirs.get(row[key], {}) for row in ours.rows])
        rows = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
        rows = [*ours.rows, *(row | {"Model": f"{row['Model']} {MARK}".strip()} for row in rows)]
        kinds = [row[key].split(" (")[0] for row in rows]  # without the experiment's name
        order = sorted(range(len(rows)), key=lambda index: kinds.index(kinds[index]))
        return Panel(caption, [rows[index] for index in order] if ours.rows else [])
