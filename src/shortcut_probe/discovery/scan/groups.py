"""The topics and sources that the `scan` command lists beside its simple cues.

A *source* is a cue that pools several values of a column, such as some authors or all dates from one day on.
Topics and sources are slower to find than simple cues, so they are found and counted in a sample of the rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.kinds.columns import find_sources
from shortcut_probe.discovery.clusters import Topics, is_gradual
from shortcut_probe.discovery.links import correlation
from shortcut_probe.discovery.scan.matrix import detect_block
from shortcut_probe.discovery.scan.ranking import MIN_EFFECT_LEFT, Finding, rank_cues
from shortcut_probe.discovery.scan.run import Scan, label_indices

MAX_GROUPS = 3  # the most topics that are listed, and the most sources
RIVALS = 5  # how many of the best simple cues may explain a topic or a source away
NEARLY_AS_GOOD = 0.99  # a rival needs this share of a cue's correlation with the label


def scan_groups(scan: Scan) -> list[Scan]:
    """Return one scan of topics and one of sources, each with the sample that it was counted in as its rows.

    A model never sees a column, so a column cannot explain a topic away. Only a column can explain a source.
    """
    rivals = [finding.cue for finding in scan.findings[:RIVALS]]
    text_rivals = [cue for cue in rivals if not cue.is_column]
    column_rivals = [cue for cue in rivals if cue.is_column]
    topics = Topics(scan.corpus)
    sources = list(find_sources(scan.corpus.rows, scan.leaks))
    return [
        _scan_sample(scan, topics.rows, topics.found, text_rivals),
        _scan_sample(scan, scan.corpus.rows, sources, column_rivals),
    ]


def _scan_sample(scan: Scan, rows: pl.DataFrame, cues: Sequence[Cue], rivals: Sequence[Cue]) -> Scan:
    """Rank `cues` in a sample of rows, without those that a rival explains or that are just the label."""
    labels = label_indices(rows, scan.file)
    ranked = rank_cues([detect_block(cues, rows)], labels, MAX_GROUPS) if cues else []
    rival_masks = [rival.detect(rows) for rival in rivals] if ranked else []

    def is_informative(finding: Finding) -> bool:
        is_label = labels == finding.label
        if finding.cue.is_topic and is_gradual(finding.cue.degree(rows), is_label):
            return False
        has_cue = finding.cue.detect(rows)
        return not any(_explains(has_rival, has_cue, is_label) for has_rival in rival_masks)

    return replace(scan, rows=rows, labels=labels, findings=list(filter(is_informative, ranked)))


def _explains(has_rival: np.ndarray, has_cue: np.ndarray, is_label: np.ndarray) -> bool:
    """Return whether a rival predicts the label as well as a cue does, and leaves the cue little to add."""

    def excess_hits(rows: np.ndarray) -> float:
        """Count the rows with both the cue and the label in a mask, beyond those that chance would give."""
        if not rows.any():
            return 0.0
        return float(np.sum(has_cue[rows] * (is_label[rows] - is_label[rows].mean())))

    is_as_good = abs(correlation(has_rival, is_label)) >= NEARLY_AS_GOOD * correlation(has_cue, is_label)
    excess_left = excess_hits(has_rival) + excess_hits(~has_rival)
    return is_as_good and excess_left < MIN_EFFECT_LEFT * excess_hits(np.ones_like(has_cue))
