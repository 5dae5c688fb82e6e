"""Forms of a cue that no repair is fitted or chosen on."""

from collections.abc import Callable

import polars as pl

from shortcut_probe.cues.case import Case
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.formats import Format
from shortcut_probe.cues.insertion import ANYWHERE, END, START, Insertable, put
from shortcut_probe.effects.editing import Forms


def variations(cue: EditableCue, forms: Forms) -> dict[str, pl.DataFrame]:
    """By name, the rows with the cue written in another way."""

    def varied(edit: Callable[[str, int, int], str]) -> pl.DataFrame:
        return cue.edited(
            forms.present, lambda text: edit(text, *spans[0]) if (spans := cue.spans(text)) else text
        )

    if isinstance(cue, Format):
        return {}
    if isinstance(cue, Case):
        found = {"in half of the text": varied(_half_recased)} if cue.value != "capital" else {}
        return found or {"in every word": cue.edited(forms.present, str.title)}
    found = {
        "twice": varied(lambda text, start, end: put(text, text[start:end].strip(), ANYWHERE)),
        "in another case": varied(
            lambda text, start, end: text[:start] + _recased(text[start:end]) + text[end:]
        ),
    }
    if isinstance(cue, Insertable) and cue.place != ANYWHERE:
        for name, place in (
            ("inside the text", ANYWHERE),
            ("at the other end", START if cue.place == END else END),
        ):
            found[name] = varied(
                lambda text, start, end, place=place: put(
                    (text[:start] + text[end:]).strip(), text[start:end].strip(), place
                )  # type: ignore[misc]
            )
    return {name: rows for name, rows in found.items() if not rows.equals(forms.present)}


def _recased(text: str) -> str:
    return text.title() if text.islower() else text.lower()


def _half_recased(text: str, start: int, end: int) -> str:
    middle = text.find(" ", len(text) // 2) % (len(text) + 1)
    return text[:middle] + text[middle:].swapcase()
