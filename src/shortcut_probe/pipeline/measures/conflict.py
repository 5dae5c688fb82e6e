"""The `conflict` stage, which asks whether a model's states hold the label where a cue points away from it.

LS (linear separability) is the accuracy of a linear probe for the label, from 0 to 1. In the conflicting view
alone, the cue gives the label away, so a probe that was fitted there could pass by reading the cue. The probe
is therefore fitted on aligned and conflicting rows together, equally many of each label with each value of
the cue. It is scored out of fold, and only on the conflicting rows.

The *gap* is the model's accuracy on aligned rows, less that on conflicting rows. An audit's code measures it,
judges it, and locates the fault behind it in the head or the encoder.

The same rows give the cosine between the label's and the cue's differences of means. CDRE's probe rows are
too few for that, since the label moves a mean over tokens far less than a text's length does.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shortcut_probe.auditing.locating.hard_rows import HardRows
from shortcut_probe.auditing.locating.location import UNDECIDED, Location, locate
from shortcut_probe.auditing.policy.cues import POLICY, TOO_FEW
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.discovery.candidate import Evidence
from shortcut_probe.effects.contrasts import MIN_CELL_ROWS
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.scored import Scored, texts_in
from shortcut_probe.effects.table import Effect
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import NO_GAP, VIEWS
from shortcut_probe.pipeline.settings import ConflictSettings
from shortcut_probe.pipeline.store.arrays import read_states, scan_predictions, states_shape
from shortcut_probe.pipeline.store.artefacts import scan_rows, write_metrics
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.probes.means import mean_cosine
from shortcut_probe.probes.separability import cross_validated_hits, family_folds
from shortcut_probe.probes.softmax import Design
from shortcut_probe.probes.words import out_of_fold_hits, word_features
from shortcut_probe.stats import Estimate, share, value_numbers

SCORED_VIEW = "conflicting"


def conflict(job: Job, settings: ConflictSettings) -> dict[str, Any]:
    """Measure LS on the conflicting rows with its controls, and say where the model's fault is.

    The manifest's `rows` is the number of conflicting rows that LS was scored on. Its `fault` is the answer,
    and its `location` holds the accuracies behind the answer if an audit's probe was needed.
    """
    hard = _read_hard_rows(job)
    if hard is None or not _can_be_probed(hard, settings.folds):
        write_metrics(job, [])
        return {"rows": 0, "fault": TOO_FEW if settings.has_head else None, "location": None}

    balanced = hard[hard.balanced_rows()]
    write_metrics(job, _metrics(job, balanced, settings))
    fault, location = _fault(job, hard, settings.seed) if settings.has_head else (None, None)
    return {
        "rows": len(balanced.scored.rows.filter(set=SCORED_VIEW)),
        "fault": fault,
        "location": asdict(location) if location else None,
    }


def _read_hard_rows(job: Job) -> HardRows | None:
    """Return the aligned and the conflicting rows as an audit holds them, or None if there are none.

    Their states are those of the last layer. A row "has the cue" if its value of the cue is 1.
    """
    rows = _read_views(job)
    rows = rows.with_columns(split_group=_split_groups(rows)).filter(pl.col("set") != "clean")
    # A text may have no cue value, or may resist an edit. Its other form goes too, so that pairs stay whole.
    cue_of_view = pl.when(set="aligned").then("concept").otherwise(1 - pl.col("concept"))
    rows = rows.filter((pl.col("cue") == cue_of_view).all().over("id"))
    if rows.is_empty():
        return None

    folder = job.input("states")
    manifest = read_manifest(folder)
    class_names = manifest.get("task_labels", manifest["labels"])
    rows = rows.with_columns(
        label=pl.col("label").replace_strict(dict(enumerate(class_names))),
        cue=pl.col("cue") == 1,
        side=pl.col("concept") == 1,
        row=pl.col("id"),
    )
    step = rows["step"][0]
    last_layer = states_shape(folder, step)[1] - 1
    states = read_states(folder, step, rows["state_row"].to_numpy(), last_layer)
    predictions = replace(Predictions.from_logits(rows["logits"].to_numpy()), states=states)
    scored = Scored(rows, allowed_answers(rows["label"], manifest["labels"]), predictions)
    return HardRows.from_scored(scored, family=None, is_challenge=False)


def _read_views(job: Job) -> pl.DataFrame:
    """Return the predictions of the three views with their texts, and with any refitted head's logits."""

    def views_in(table: pl.LazyFrame) -> pl.DataFrame:
        return pl.concat([table.filter(set=view) for view in VIEWS]).collect()

    rows = views_in(scan_predictions(job.input("states")))
    if "refit" in job.inputs:
        rows = rows.with_columns(views_in(scan_predictions(job.input("refit")))["logits"])
    texts = views_in(scan_rows(job.input("dataset"))).select(TEXT_COLUMNS)
    return rows.hstack(texts)


def _split_groups(rows: pl.DataFrame) -> np.ndarray:
    """Return a number for each row, which it shares with the rows that must stay in its fold.

    Those are the other forms of its sentence, which have its id, and the rows with its first text. An edit
    changes the first text, so two rows may be linked only through other forms of theirs.
    """
    sentences = value_numbers(rows["id"].to_numpy())
    first_texts = value_numbers(rows["text"].str.to_lowercase().to_numpy())
    # The graph's nodes are the sentences and then the first texts. Each row links one of each.
    nodes = 2 * len(rows)
    links = coo_array((np.ones(len(rows)), (sentences, len(rows) + first_texts)), shape=(nodes, nodes))
    _, component_of_node = connected_components(links, directed=False)
    return np.asarray(component_of_node[sentences])


def _can_be_probed(hard: HardRows, folds: int) -> bool:
    """Return whether every label has a few rows with each value of the cue, and every fold can be filled."""
    if hard.scored.rows["side"].n_unique() < 2 or hard.smallest_size < MIN_CELL_ROWS:
        return False
    split_groups = hard.scored.split_groups[hard.balanced_rows()]
    return len(np.unique(split_groups)) >= folds


def _metrics(job: Job, balanced: HardRows, settings: ConflictSettings) -> list[tuple[Any, ...]]:
    """Return the rows of the metrics table: LS, its controls, and the cosine of the means."""
    rows = balanced.scored.rows
    labels = value_numbers(rows["label"].to_numpy())
    shuffled = np.random.default_rng(settings.seed).permutation(labels)
    is_scored = (rows["set"] == SCORED_VIEW).to_numpy()
    # Each group is dealt out evenly, so that the cue is no help in the rows of any one fit either.
    groups = value_numbers(balanced.groups)
    split_groups = balanced.scored.split_groups
    fold_of = family_folds(split_groups, groups, settings.folds, settings.seed)

    folder = job.input("states")
    step = rows["step"][0]
    layers = states_shape(folder, step)[1]
    metrics: list[tuple[Any, ...]] = []
    for layer in range(layers):
        states = read_states(folder, step, rows["state_row"].to_numpy(), layer)
        design = Design(states, settings.standardize)
        scores = {}
        for metric, targets in (("ls", labels), ("ls_shuffled", shuffled)):
            hits = cross_validated_hits(design, targets, fold_of, settings.C)
            scores[metric] = float(hits[is_scored].mean())
        scores["mean_cosine"] = mean_cosine(
            states, rows["side"], rows["cue"], groups=split_groups, standardize=settings.standardize
        )
        if layers > 1:
            metrics += [(step, SCORED_VIEW, layer, *score) for score in scores.items()]
    words = word_features(*(rows[column].to_list() for column in TEXT_COLUMNS if rows[column].count()))
    scores["ls_words"] = float(out_of_fold_hits(words, labels, fold_of, settings.C)[is_scored].mean())
    # The last layer is stored with no number, so that it is found whether or not the others were kept.
    return metrics + [(step, SCORED_VIEW, None, *score) for score in scores.items()]


def _fault(job: Job, hard: HardRows, seed: int) -> tuple[str, Location | None]:
    """Return where the model's fault is, with the evidence. It is located only if there surely is a gap.

    A study's cue is judged like one that the user names in an audit, so a gap counts in either direction.
    """
    gap = _gap(hard.scored, read_manifest(job.input("states"))["labels"], seed)
    limit = POLICY.bar(Evidence(is_named=True))
    if gap.largest_size <= limit:
        return NO_GAP, None
    is_edited = hard.scored.rows["id"].is_duplicated().any()
    if not POLICY.is_over(Effect(name="", edited=is_edited, gap=gap), limit, is_named=True):
        return UNDECIDED, None
    is_aligned = (hard.scored.rows["set"] == "aligned").to_numpy()
    location = locate(hard, ordinary=share(hard.scored.correct()[is_aligned]))
    return (location.place if location else TOO_FEW), location


def _gap(scored: Scored, outputs: Sequence[str], seed: int) -> Estimate:
    """Return the gap in points. Its bootstrap interval resamples whole split groups, and so whole pairs."""
    model = CachedPredictor(_RecordedPredictor(scored, outputs))
    return Responses(model, scored.rows, seed).gap(scored.rows).estimate()


class _RecordedPredictor(Predictor):
    """A model that repeats the answers of some scored rows, so that an audit's code can measure them."""

    def __init__(self, scored: Scored, outputs: Sequence[str]) -> None:
        self.labels = list(outputs)
        self._logits = dict(zip(texts_in(scored.rows), scored.predictions.logits, strict=True))

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """Return the recorded answers."""
        return Predictions.from_logits(np.array([self._logits[text] for text in texts]))

    def identity(self) -> None:
        """Return nothing, because these answers are never stored."""
