"""The cues that a scan finds, with each word grown to the set phrase that it is part of."""

from collections.abc import Iterator

import numpy as np

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.lexicon import SURE_Z
from shortcut_probe.cues.phrases import Word
from shortcut_probe.discovery.boilerplate import grown
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.scan.run import Scan

FINDINGS, STRONGEST = 200, 10


def scanned(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, str]]:
    yield from findings_of(scan)
    # A scan leaves out a word that a better one makes needless, but a model may have learned both.
    corpus, known = corpora.train, {finding.cue for finding in scan.findings}
    for field in corpus.fields:
        lexicon = corpus.lexicon(field)
        for place in np.argsort(-lexicon.z.max(1), kind="stable")[:STRONGEST]:
            word, z = Word(lexicon.words[place], field=field), lexicon.z[place]
            if z.max() > SURE_Z and word not in known:
                yield (
                    grown(word, corpus.rows.filter(word.detect(corpus.rows))),
                    corpus.label_names[z.argmax()],
                )


def findings_of(scan: Scan) -> Iterator[tuple[Cue, str]]:
    labels = list(scan.file.labels)
    for found in scan.findings:
        cue = grown(found.cue, scan.rows[found.rows[:400]]) if isinstance(found.cue, Word) else found.cue
        yield cue, labels[found.label]
