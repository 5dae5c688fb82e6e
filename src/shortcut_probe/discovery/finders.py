"""The finders that need no model. Each yields cues with the label that they point at, if it knows that."""

import re
from collections.abc import Callable, Iterator

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.rules import Column
from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.columns import PREDICTED
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.discovery.boilerplate import slots
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.discovery.families import families
from shortcut_probe.discovery.forms import forms
from shortcut_probe.discovery.groups import columns, topics
from shortcut_probe.discovery.lists import listed_terms
from shortcut_probe.discovery.messages import headers
from shortcut_probe.discovery.scan.run import Scan
from shortcut_probe.discovery.style import styles
from shortcut_probe.discovery.synonyms import synonyms
from shortcut_probe.discovery.words import scanned

Finder = Callable[[Corpora, Scan], Iterator[tuple[Cue, str | None]]]
FINDERS: list[Finder] = [
    headers,
    slots,
    listed_terms,
    synonyms,
    families,
    scanned,
    styles,
    columns,
    topics,
    forms,
]


def _is_a_source(column: str, corpora: Corpora) -> bool:
    """--data has it, and it is not the labels of another annotator or model."""
    if not (name := other_columns(corpora.data).get(column)):
        return False
    cells = {*map(label_key, corpora.data[name].unique())}
    if cells <= {"", "0", "1"} and not re.search(PREDICTED, column.lower()):  # any flag is written so
        return True
    return not cells <= {
        "",
        *map(label_key, corpora.train.label_names),
    }


def find_candidates(corpora: Corpora, scan: Scan) -> list[Candidate]:
    """`scan` is of the training rows. Of two cues that mark the same rows, the first is the better name."""
    found: dict[Cue, str | None] = {}
    for finder in FINDERS:
        for cue, label in finder(corpora, scan):
            if not isinstance(cue, Column) or _is_a_source(cue.column, corpora):
                found.setdefault(cue, label)
    # Headers come before their parts, and a set phrase before the families that its words are in.
    ordered = sorted(
        found,
        key=lambda cue: (
            cue.type not in ("headers", "slot") and not (len(cue.terms) == 1 and " " in cue.value)
        ),
    )
    return [corpora.candidate(cue, found[cue]) for cue in ordered]
