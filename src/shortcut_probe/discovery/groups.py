"""Groups of rows that no edit makes: topics, and the values of columns."""

from collections.abc import Iterator

from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.rules import Column
from shortcut_probe.cues.sources import find_sources
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.links import most_enriched
from shortcut_probe.discovery.scan.run import Scan, leaks_in


def topics(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, None]]:
    return ((topic, None) for topic in corpora.topics.found)


def columns(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, str | None]]:
    """A scan has the single values of the training rows' columns. Those of --data alone are found here."""
    yield from ((cue, None) for cue in find_sources(corpora.train.rows, scan.leaks))
    rows, train = corpora.data, corpora.train.rows
    left_out = [name for name, column in other_columns(train).items() if (train[column] != "").any()]
    left_out += leaks_in(rows)
    pairs = [
        Column(rows[column].sort()[-1], name, field=BOTH)
        for name, column in other_columns(rows).items()
        if name not in left_out and rows[column].n_unique() == 2
    ]
    for cue in [*pairs, *find_sources(rows, left_out)]:
        yield cue, most_enriched(cue.detect(rows), rows["label"])
