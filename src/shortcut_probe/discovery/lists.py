"""The lists of terms that can stand for one another, such as names."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import log_softmax

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.pools import Swap, Terms
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.discovery.scan.run import Scan
from shortcut_probe.effects.asking import score
from shortcut_probe.effects.editing import affordable, with_room
from shortcut_probe.effects.scored import Scored
from shortcut_probe.models.caching import CachedPredictor

SCREEN_ROWS, ROWS_A_TERM, TERMS_A_KIND, MOST_SWAPPED = 64, 6, 28, 5
MOST_EFFECT = 8.0  # in log odds


def listed_terms(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, None]]:
    return ((pool, None) for pool in pools_in(corpora, corpora.train.rows))


def pools_in(corpora: Corpora, rows: pl.DataFrame) -> Iterator[Terms]:
    for field in corpora.train.fields:
        for terms in corpora.kinds.values():
            if pool := Terms(",".join(terms), field=field).as_seen(rows):
                yield pool


def swaps(corpora: Corpora, data: Scored, model: CachedPredictor) -> Iterator[Candidate]:
    """Of each list, the terms that move the model furthest apart. It may use a third of the calls left."""
    seen, limit = min(SCREEN_ROWS, len(data.rows) // 5), model.used + model.calls_left / 3
    # An edit shows best where the model is least sure.
    unsure = np.argsort(log_softmax(data.predictions.logits[:seen], 1).max(1), kind="stable")[:ROWS_A_TERM]
    names = data.rows["label"].unique().sort().to_list()
    allowed = allowed_answers(names, model.predictor.labels)
    for spellings in corpora.kinds.values():
        terms = list(spellings)[:TERMS_A_KIND]
        swap = Swap(f"{terms[0]}/{terms[1]}", field=corpora.train.fields[-1], spellings=spellings)
        rows = with_room(swap, data.rows[unsure], model.predictor)
        tables = [swap.edited(rows, partial(swap.filled, terms=[term])) for term in terms]
        if (logits := _logits([*tables, rows], model, limit - model.used)) is None:
            continue
        pulls = np.where(allowed[:, None], logits - logits.mean(1, keepdims=True), -np.inf).max(2)
        # The rows with no term count toward what is usual, in case half of the terms move the model.
        label = int((pulls.max(1) - np.median(pulls, 1)).argmax())
        order = np.argsort(-(pull := pulls[label, :-1]), kind="stable")
        most = min(MOST_SWAPPED, len(terms) // 2)
        high = [terms[n] for n in order[:most] if pull[n] >= pull.max() - 0.6 * np.ptp(pull)]
        swap = replace(swap, value=f"{','.join(high)}/{','.join(terms[n] for n in order[-most:])}")
        yield replace(corpora.candidate(swap, names[label]), first_fresh_row=seen)


def _logits(tables: list[pl.DataFrame], model: CachedPredictor, calls: float) -> np.ndarray | None:
    """[tables, labels]: the mean log probability, on as many of the rows as can be afforded."""
    if not (rows := affordable(model, lambda n: [table.head(n) for table in tables], len(tables[0]), calls)):
        return None
    logits = score(model, pl.concat(table.head(rows) for table in tables), "Screening").predictions.logits
    return np.asarray(log_softmax(logits, 1).clip(-MOST_EFFECT).reshape(len(tables), rows, -1).mean(1))
