"""Edits that keep a text's meaning. They need no training rows, so every audit tries them."""

from collections.abc import Iterator

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.formats import FORMATS
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.scan import Scan
from shortcut_probe.discovery.candidate import Corpora

SPECS = ("upper", "capital", "closing:.", "closing:!", "typo", *(f"format:{name}" for name in FORMATS))


def forms(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, None]]:
    return ((parse_cue(spec, len(corpora.text_columns) > 1), None) for spec in SPECS)
