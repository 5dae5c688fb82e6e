"""What separates the fields of a CSV or TSV, by CleverCSV's measure of how alike its rows then are."""

import re
from collections import Counter

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.grid import TITLE_ROWS
from shortcut_probe.errors import UserError

SAMPLE_BYTES, SAMPLE_BLOCKS = 500_000, 100
BLOCK = re.compile(r'(?:(?:[^"\n]++|"[^"]*+"|")*+\n++){1,5}')  # rows; one odd row halves its block's score


def find_separator(data: bytes, separators: str) -> tuple[str, int]:
    """And the usual number of fields."""
    from clevercsv.detect_pattern import make_abstraction, pattern_score  # slow to import
    from clevercsv.dialect import SimpleDialect

    sample = data[:SAMPLE_BYTES].decode(errors="ignore").replace("\0", "")
    sample += '"' * (len(data) > SAMPLE_BYTES and sample.count('"') % 2)  # the cut may fall inside a text
    blocks = BLOCK.findall(sample + "\n")[:SAMPLE_BLOCKS]
    scores, width, even = {}, {}, {}
    for mark in separators:
        dialect = SimpleDialect(mark, '"', "")
        scores[mark] = sum(pattern_score(block, dialect) for block in blocks)
        rows = make_abstraction("".join(blocks), dialect).split("R")  # R ends a row, and D a field
        widths = Counter(row.count("D") + 1 for row in rows if "D" in row)
        width[mark], even[mark] = (widths.most_common(1) or [(0, 0)])[0]
    best = max(filter(even.get, separators), key=scores.__getitem__, default=None)
    if best is None:
        raise UserError(
            "it has one column, or none. It needs a text and a label, apart by a comma, semicolon, tab or |."
        )
    # More fields can double a score, and texts made from a template may all hold the same commas.
    close = [mark for mark in separators if even[mark] and 2 * scores[mark] > scores[best]]
    lines = sample.split("\n", TITLE_ROWS)[:TITLE_ROWS]
    named = [m for m in close if any(sum(map(is_known_name, line.split(m))) > 1 for line in lines)]
    rivals = [mark for mark in separators if width[mark] <= width[best] and even[mark] >= even[best]]
    evenest = [mark for mark in rivals if even[mark] == max(even[rival] for rival in rivals)]
    separator, *others = named or ([best] if best == "\t" and best in lines[0] else evenest)
    if others and separator != "\t":  # texts seldom hold a tab
        raise UserError(
            f"its rows split as evenly at {separator!r} as at {others[0]!r}. Add a first line that names the "
            f"separator: sep={separator} or sep={others[0]}"
        )
    return separator, width[separator]
