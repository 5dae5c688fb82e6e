"""Edits that keep a text's meaning. They need no training rows, so every audit tries them."""

from collections.abc import Iterator

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.formats import FORMATS
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.scan.run import Scan
from shortcut_probe.stats import MIN_GROUP

SPECS = ("upper", "capital", "closing:.", "closing:!", "typo", *(f"format:{name}" for name in FORMATS))


def forms(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, None]]:
    has_pairs = len(corpora.text_columns) > 1
    yield from ((parse_cue(spec, has_pairs), None) for spec in SPECS)
    genders = [parse_cue(f"gender:{gender}", has_pairs) for gender in ("female", "male")]
    yield from [(cue, None) for cue in genders if cue.detect(corpora.data).sum() >= MIN_GROUP][:1]
