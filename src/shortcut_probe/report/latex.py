"""A table as a LaTeX float that is ready for a paper. It needs the packages booktabs and graphicx."""

import re
from collections.abc import Sequence

ROWS_A_PAGE = 36
LONG_CELL = 45  # characters, from which a column wraps
SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def escaped(text: str) -> str:
    plain = " ".join(text.split()).translate(str.maketrans(SPECIAL))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", plain)


def floats(
    caption: str, label: str, columns: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]
) -> str:
    """A long table goes on in further floats, and a wide one is scaled down to the line."""
    longest = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "".join(
        r"p{0.4\linewidth}" if length > LONG_CELL else "l" if left else "r"
        for length, left in zip(longest, is_text, strict=True)
    )
    size = ROWS_A_PAGE // (3 if max(longest) > LONG_CELL else 1)
    label, parts = re.sub(r"[^A-Za-z0-9:.]+", "-", label), []
    for page, start in enumerate(range(0, len(rows), size), 1):
        header, *lines = (
            " & ".join(map(escaped, row)) + r" \\" for row in (columns, *rows[start : start + size])
        )
        # LaTeX numbers its tables itself.
        text = (
            escaped(re.sub(r"^Table \d+\. ", "", caption))
            if page == 1
            else rf"Table~\ref{{{label}}}, continued."
        )
        parts += [
            r"\begin{table}[tbp]",
            r"\centering\small",
            rf"\caption{{{text}}}",
            rf"\label{{{label}{'' if page == 1 else f':{page}'}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{layout}}}",
            *(r"\toprule", header, r"\midrule", *lines, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(parts)
