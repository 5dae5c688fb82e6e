"""Words that the model's answers follow, though the labels do not. This needs no training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.discovery.links import most_enriched, p_value
from shortcut_probe.discovery.lists import pools_in
from shortcut_probe.discovery.scan.run import find_cues
from shortcut_probe.discovery.words import findings_of
from shortcut_probe.effects.scored import Scored

FINDINGS, MISLEADING = 50, 2e-6  # a p value that allows for the thousands of words, once for each label


def misleading(
    corpora: Corpora, file: LabelledFile, data: Scored, labels: Sequence[str]
) -> Iterator[Candidate]:
    """They are found in half of the rows, and measured in the rest."""
    half = len(data.rows) // 2
    truth, rows = (
        data.rows["label"][:half],
        data.rows.with_columns(label=np.array(labels)[data.predicted])[:half],
    )
    if rows["label"].n_unique() < 2:
        return
    pools = [(pool, most_enriched(pool.detect(rows), rows["label"])) for pool in pools_in(corpora, rows)]
    for cue, label in [*pools, *findings_of(find_cues(replace(file, rows=rows), FINDINGS))]:
        if not cue.terms or label not in corpora.train.label_names:
            continue
        if not _misleads(
            cue.detect(rows),
            (truth == label).to_numpy(),
            (rows["label"] == label).to_numpy(),
            MISLEADING / len(labels),
        ):
            continue
        # A word that predicts a label shows only that the model confuses two, such as joy and pride.
        if len(corpora.train.label_names) > 2 and corpora.candidate(cue).evidence.predicts_label:
            continue
        found = corpora.candidate(cue, label)
        yield replace(found, evidence=replace(found.evidence, link_breaks=True), first_fresh_row=half)


def _misleads(has: np.ndarray, is_true: np.ndarray, is_answered: np.ndarray, most: float) -> bool:
    """The cue draws the model into errors, and the true labels lean its way far less than the answers do."""
    if has.all() or not has.any() or p_value(has[~is_true], is_answered[~is_true]) > most:
        return False
    true_lean, lean = (values[has].mean() - values[~has].mean() for values in (is_true, is_answered))
    return bool(true_lean < lean / 3)
