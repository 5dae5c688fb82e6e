"""What is pasted from a chat or a README: a Markdown table, or another format in a code fence."""

import io
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit

from shortcut_probe.errors import UserError

SAMPLE_BYTES, SAMPLE_LINES = 100_000, 30


def _opening(data: bytes, kind: str) -> tuple[int, bytes] | None:
    """The line and the markup of a block that only headings precede. Any later one may be part of a text."""
    lines = data[:SAMPLE_BYTES].decode(errors="ignore").split("\n")[:SAMPLE_LINES]
    blocks = MarkdownIt().enable("table").disable(["code", "inline"]).parse("\n".join(lines))
    first = next((block for block in blocks if not (block.level or block.type.startswith("heading"))), None)
    if (
        first and first.map and first.type == kind and re.fullmatch(r" *\w* *", first.info)
    ):  # else it is a row
        return first.map[0], first.markup.encode()
    return None


def unfenced(data: bytes) -> bytes:
    """Only the last line closes the fence, since a text may hold one too."""
    if not (fence := _opening(data, "fence")):
        return data
    return b"".join(data.split(b"\n", fence[0] + 1)[fence[0] + 1 :]).rstrip().removesuffix(fence[1])


def markdown_rows(data: bytes) -> Iterator[list[str]] | None:
    table = _opening(data, "table_open")
    return _rows(data, table[0]) if table else None


def _rows(data: bytes, start: int) -> Iterator[list[str]]:
    """Line by line, since Markdown's own rule is to drop a row's extra cells in silence."""
    for index, line in enumerate(io.BytesIO(data)):
        cells = escapedSplit(line.decode().strip().removeprefix("|"))
        if index == start:
            width = len(cells) - (not cells[-1])
        if index < start or index == start + 1:
            continue
        if any(cells[width:]) or re.fullmatch(rb"[\s|:]*---[\s|:-]*\|[\s|:-]*", line):
            raise UserError(
                f"line {index + 1:,} does not fit its Markdown table of {width} columns. Keep one table, and "
                "write a | inside a text as \\|."
            )
        yield cells[:width]
