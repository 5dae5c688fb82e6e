"""Every set of rows that a run uses, for one source, shortcut, ratio and seed.

Training rows come from the front of the shuffled train split, the regulariser's pool follows them, and
probe rows and then validation rows come from the back. So no set changes with the size of a later one, which
the cache keys rely on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH
from shortcut_probe.cues.shortcuts import NO_CUE, Shortcut
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.registry import DESIGNS, VIEWS
from shortcut_probe.stats import MIN_GROUP

# The concept is the value of the cue that points at a row's label.
LABEL, CONCEPT, CUE = pl.col("label"), pl.col("concept"), pl.col("cue")


@dataclass(frozen=True)
class Sizes:
    train: int
    eval: int
    track: int
    probe: int
    pool: int
    validation: int = 0  # with none, there are no repair rows either


def build_sets(
    source: pl.DataFrame,
    labels: Sequence[str],
    make_shortcut: Callable[[pl.DataFrame, Sequence[str]], Shortcut],
    ratio: float,
    seed: int,
    sizes: Sizes,
    with_edits: bool = False,
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """One table of all sets, and facts about it. `labels` names the classes of the task."""
    pools = _pools(source, labels, seed)
    shortcut = make_shortcut(pools[0], labels)
    if shortcut.removal is not None:  # texts that differed only in the cue are now repeats
        pools = _pools(shortcut.without_own_cue(source), labels, seed)
    sides = shortcut.sides(labels)
    concept = LABEL.replace_strict(dict(enumerate(sides)), return_dtype=pl.Int64)
    train, evaluation = (rows.with_columns(concept=concept) for rows in pools)
    if len(train) < sizes.train:
        raise _too_few(sizes, f"the source has {len(train):,} distinct training rows")
    facts = {
        "repeated_rows": len(source) - len(train) - len(evaluation),
        "cue": shortcut.cue.spec(False),
        "edited": shortcut.is_edited,
    }
    train, evaluation = (rows.with_columns(cue=shortcut.values(rows)) for rows in (train, evaluation))
    draw = _Edited(shortcut) if shortcut.is_edited else _Chosen(labels, sides)

    sets = {"train": draw.biased(train, ratio, sizes)}
    if with_edits and shortcut.is_edited:
        sets["train_forms"] = _Edited(shortcut).in_every_form(train.head(sizes.train))
    unused = train.filter(~pl.col("id").is_in(sets["train"]["id"].implode()))
    pool, probe, validation = draw.held_out(unused, sizes)
    for design in DESIGNS:
        sets[f"pool_{design}"] = draw.with_attribute(pool, design)
        sets[f"probe_{design}"] = draw.with_attribute(probe, design)
    if sizes.validation:
        sets |= {"repair": draw.in_every_group(pool), "validation": draw.in_every_group(validation)}
    for view in VIEWS:
        rows = draw.view(evaluation, view, max(sizes.eval, sizes.track))
        if rows["concept"].n_unique() < 2:
            raise UserError(
                f"The source's evaluation split is too small: its {view} view would lack a label. "
                "Add labelled rows to it, or raise sizes.eval."
            )
        sets[view], sets[f"tracked_{view}"] = rows.head(sizes.eval), rows.head(sizes.track)

    table = pl.concat([rows.with_columns(set=pl.lit(name)) for name, rows in sets.items()], how="diagonal")
    table = table.with_columns(cue=shortcut.values(table)).with_columns(group=pl.format("{}/{}", LABEL, CUE))
    columns = ("set", "id", "text", "text_pair", "label", "concept", "cue", "group", "attribute")
    return table.select(columns), facts | {"rows": {name: len(rows) for name, rows in sets.items()}}


def require_repair_rows(sets: pl.DataFrame, labels: Sequence[str], is_edited: bool) -> None:
    """Editing fills every group. Rows that were only chosen may leave one too small for a refit."""
    rows = sets.filter(set="repair")
    for (label, name), cue in product(enumerate(labels), (0, 1)):
        found, needed = len(rows.filter(label=label, cue=cue)), 1 if is_edited else MIN_GROUP
        if found < needed:
            raise UserError(
                f"a head refit needs {needed} pool rows of every label and cue, but {name} with the cue "
                f"{cue} has {found}. Raise sizes.pool."
            )


def _pools(source: pl.DataFrame, labels: Sequence[str], seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Shuffled training and evaluation rows in which no text, in any letter case, occurs twice."""
    is_train = pl.col("split") == "train"
    numbers = {
        name: index for index, name in enumerate(labels)
    }  # class 0 also takes the labels that it merges
    split_order = {name: index for index, name in enumerate(source["split"].unique(maintain_order=True))}
    text = pl.concat_str("text", "text_pair", separator="\0", ignore_nulls=True)
    rows = (
        source.with_columns(label=LABEL.replace_strict(numbers, default=0, return_dtype=pl.Int64))
        .sort(is_train, maintain_order=True)  # a text on both sides stays an evaluation row
        .filter(text.str.to_lowercase().str.replace_all(r"\s+", " ").is_first_distinct())
    )
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    rows = rows.sort(pl.col("split").replace_strict(split_order), maintain_order=True)
    return rows.filter(is_train), rows.filter(~is_train)


def _rank(*groups: str) -> pl.Expr:
    return pl.int_range(pl.len()).over(groups)


def _too_few(sizes: Sizes, cause: str) -> UserError:
    named = [
        f"sizes.{name} = {size:,}"
        for name in ("train", "pool", "probe", "validation")
        if (size := getattr(sizes, name))
    ]
    if len(named) == 1:
        return UserError(f"Too few rows for {named[0]}: {cause}. Lower it.")
    return UserError(
        f"Too few rows for {', '.join(named[:-1])} and {named[-1]}, which may not share a text: {cause}. "
        "Lower these sizes."
    )


def _both_ends(unused: pl.DataFrame, groups: tuple[str, ...], sizes: Sizes) -> list[pl.DataFrame]:
    """In equal shares: the pool from each group's front, and probe and validation rows from its back."""
    count, rank = 2 ** len(groups), _rank(*groups)
    pool, probe, validation = (size // count for size in (sizes.pool, sizes.probe, sizes.validation))
    found = unused.group_by(groups).len()["len"].to_list()
    smallest = min(found) if len(found) == count else 0
    if smallest < pool + probe + validation:
        raise _too_few(
            sizes,
            f"after the training rows, one {' and '.join(groups).replace('concept', 'label')} group has "
            f"{smallest:,} rows left, and the other sets need {pool + probe + validation:,} from it",
        )
    back = unused.reverse()
    return [
        unused.filter(rank < pool),
        back.filter(rank < probe),
        back.filter(rank >= probe, rank < probe + validation),
    ]


@dataclass(frozen=True)
class _Edited:
    """Sets for an injected shortcut."""

    shortcut: Shortcut

    def biased(self, train: pl.DataFrame, ratio: float, sizes: Sizes) -> pl.DataFrame:
        has_cue = pl.int_range(pl.len()) < round(ratio * sizes.train)
        return self.shortcut.inject(train.head(sizes.train), self._agreeing(has_cue))

    def _agreeing(self, where: pl.Expr) -> pl.Expr:
        return pl.when(where).then(CONCEPT).otherwise(1 - CONCEPT if self.shortcut.is_redrawn else NO_CUE)

    def held_out(self, unused: pl.DataFrame, sizes: Sizes) -> list[pl.DataFrame]:
        return _both_ends(unused, ("concept",), sizes)

    def with_attribute(self, rows: pl.DataFrame, design: str) -> pl.DataFrame:
        attribute = pl.col("attribute")
        cues = attribute if design == "crossed" else self._agreeing(attribute == 1)
        return self.shortcut.inject(rows.with_columns(attribute=_rank("concept") % 2), cues)

    def in_every_group(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each row with either cue, and as it is unless that already counts as one of them."""
        forms = [self.shortcut.inject(rows, pl.lit(cue)) for cue in (0, 1)]
        return pl.concat([*forms, rows.filter(self.shortcut.values(rows) == NO_CUE)])

    def in_every_form(self, rows: pl.DataFrame) -> pl.DataFrame:
        """All of the rows with either cue, and again as they are if that is a third form for most of them."""
        first, second = (self.shortcut.inject(rows, pl.lit(cue)) for cue in (0, 1))
        field = "text" if self.shortcut.cue.field == BOTH else self.shortcut.cue.field
        is_third = (rows[field] != first[field]) & (rows[field] != second[field])
        has_third = not self.shortcut.is_redrawn and is_third.sum() > len(rows) / 2
        return pl.concat([first, second, rows] if has_third else [first, second])

    def view(self, evaluation: pl.DataFrame, view: str, size: int) -> pl.DataFrame:
        is_even = _rank("label") % 2 == 0 if self.shortcut.is_redrawn else pl.lit(False)
        cues = {"aligned": CONCEPT, "clean": self._agreeing(is_even), "conflicting": 1 - CONCEPT}[view]
        return self.shortcut.inject(evaluation.sort(_rank("label"), LABEL).head(size), cues)


@dataclass(frozen=True)
class _Chosen:
    """Sets for a natural shortcut."""

    labels: Sequence[str]
    sides: Sequence[int]

    def biased(self, train: pl.DataFrame, ratio: float, sizes: Sizes) -> pl.DataFrame:
        chosen = []
        for label, side in enumerate(self.sides):
            total = len(range(label, sizes.train, len(self.sides)))
            consistent = round(ratio * total)
            for cue, count in ((side, consistent), (1 - side, total - consistent)):
                rows = train.filter(label == LABEL, cue == CUE)
                if len(rows) < count:
                    kind = "agrees" if cue == side else "conflicts"
                    raise _too_few(
                        sizes,
                        f"ratio {ratio:g} needs {count:,} {self.labels[label]} rows whose cue {kind} with "
                        f"the label, and the source has {len(rows):,}",
                    )
                chosen.append(rows.head(count))
        return pl.concat(chosen)

    def held_out(self, unused: pl.DataFrame, sizes: Sizes) -> list[pl.DataFrame]:
        return _both_ends(unused, ("concept", "cue"), sizes)

    def with_attribute(self, rows: pl.DataFrame, design: str) -> pl.DataFrame:
        return rows.with_columns(attribute=CUE if design == "crossed" else (CUE == CONCEPT).cast(pl.Int64))

    def in_every_group(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows

    def view(self, evaluation: pl.DataFrame, view: str, size: int) -> pl.DataFrame:
        wanted = {"aligned": CUE == CONCEPT, "clean": pl.lit(True), "conflicting": CUE != CONCEPT}[view]
        rows = evaluation.filter(wanted)
        found = rows.group_by("label", "cue").len()["len"].to_list()
        # Balance comes before size: every group is cut to the smallest.
        smallest = min(found) if len(found) == len(self.sides) * (2 if view == "clean" else 1) else 0
        rank = _rank("label", "cue")
        return rows.filter(rank < smallest).sort(rank, CUE == CONCEPT, LABEL).head(size)
