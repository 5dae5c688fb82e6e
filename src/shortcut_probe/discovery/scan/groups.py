"""The topics and sources of a scan. They are found and counted in a sample of its rows."""

from dataclasses import replace

import numpy as np

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.sources import find_sources
from shortcut_probe.discovery.clusters import Topics, is_gradual
from shortcut_probe.discovery.scan.candidates import family_of
from shortcut_probe.discovery.scan.ranking import MOSTLY_EXPLAINED, Finding, rank_cues
from shortcut_probe.discovery.scan.run import Scan

MOST, RIVALS = 3, 5


def scan_groups(scan: Scan) -> list[Scan]:
    topics, others = Topics(scan.corpus), scan.findings[:RIVALS]
    sources = [*find_sources(scan.corpus.rows, scan.leaks)]
    return [
        _ranked(replace(scan, rows=topics.rows), [*topics.found], others),
        _ranked(replace(scan, rows=scan.corpus.rows), [*sources], others),
    ]


def _ranked(scan: Scan, cues: list[Cue], others: list[Finding]) -> Scan:
    rows, names = scan.rows, {name: index for index, name in enumerate(scan.file.labels)}
    labels = rows["label"].replace_strict(names).to_numpy()
    found = rank_cues([family_of([(cue, cue.detect(rows)) for cue in cues])], labels, MOST) if cues else []
    rivals = [(other.cue.meaning == "column", other.cue.detect(rows)) for other in others if found]
    kept = [
        finding
        for finding in found
        if not (finding.cue.kind == "topic" and is_gradual(finding.cue.degree(rows), labels == finding.label))
        and not any(
            _explains(rival, finding.cue.detect(rows), labels == finding.label)
            for is_column, rival in rivals
            if is_column == (finding.cue.meaning == "column")
        )
    ]
    return replace(scan, labels=labels, findings=kept)


def _explains(rival: np.ndarray, has: np.ndarray, is_label: np.ndarray) -> bool:
    """The rival predicts the label at least as well, and leaves the cue little to add."""

    def excess(cue: np.ndarray, rows: np.ndarray) -> float:
        return float(np.sum(cue[rows] * (is_label[rows] - is_label[rows].mean()))) if rows.any() else 0.0

    everywhere = np.ones_like(has)
    is_better = abs(excess(rival, everywhere)) * has.std() >= 0.99 * excess(has, everywhere) * rival.std()
    return is_better and excess(has, rival) + excess(has, ~rival) < MOSTLY_EXPLAINED * excess(has, everywhere)
