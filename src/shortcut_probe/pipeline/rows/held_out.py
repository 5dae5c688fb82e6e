"""Drawing the balanced rows that are not trained on: the pool, the probe rows and the validation rows.

Each of the three is drawn from a *supply* of shuffled rows, which it may share with the others. Within a
supply, the pool comes from the front of each group, and the probe rows and then the validation rows come from
its back. So only the validation rows can depend on another's size, which the cache keys rely on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.sections import BALANCED_SIZE_STEP, MIN_BALANCED_SIZE


@dataclass(frozen=True, eq=False)
class Supply:
    """Shuffled rows from which balanced sets are drawn."""

    rows: pl.DataFrame
    place: str  # says where the rows are in an error, such as "among the evaluation rows"
    # Only for the rows that training has left: how many it took, and all the rows that there were before.
    training_size: int = 0
    before_training: pl.DataFrame | None = None


def draw_held_out(
    supplies: Mapping[str, Supply], sizes: Mapping[str, int], columns: Sequence[str]
) -> dict[str, pl.DataFrame]:
    """Return the rows of "pool", "probe" and "validation", given the supply and the size of each.

    Each has equally many rows from every group by these two-valued columns. Sets with the same supply share
    no row.
    """
    group_count = 2 ** len(columns)
    position = position_within(*columns)
    drawn: dict[str, pl.DataFrame] = {}
    for supply in dict.fromkeys(supplies.values()):
        own_sizes = {name: sizes[name] for name in supplies if supplies[name] is supply}
        _require_enough(supply, own_sizes, columns)
        pool, probe, validation = (
            own_sizes.get(name, 0) // group_count for name in ("pool", "probe", "validation")
        )
        backwards = supply.rows.reverse()
        parts = {
            "pool": supply.rows.filter(position < pool),
            "probe": backwards.filter(position < probe),
            "validation": backwards.filter(position >= probe, position < probe + validation),
        }
        drawn |= {name: parts[name] for name in own_sizes}
    return drawn


def position_within(*columns: str) -> pl.Expr:
    """Return each row's position, from 0, among the rows that have its values of these columns."""
    return pl.int_range(pl.len()).over(columns)


def smallest_group(rows: pl.DataFrame, columns: Sequence[str], group_count: int) -> int:
    """Return the size of the smallest group by these columns. It is 0 unless there are `group_count`."""
    counts: list[int] = rows.group_by(columns).len()["len"].to_list()
    return min(counts) if len(counts) == group_count else 0


def too_few_rows(sizes: Mapping[str, int], cause: str, fix: str) -> UserError:
    """Return the error for rows that cannot fill the sets of these sizes. A size of 0 is not named."""
    keys = [f"sizes.{name} = {size:,}" for name, size in sizes.items() if size]
    sharing = ", which may not share a text" if len(keys) > 1 else ""
    return UserError(f"Too few rows for {_joined(keys)}{sharing}: {cause}. {fix}")


def _require_enough(supply: Supply, sizes: Mapping[str, int], columns: Sequence[str]) -> None:
    """Raise an error if some group of a supply cannot fill these sets. It offers only fixes that can work."""
    group_count = 2 ** len(columns)
    needed = sum(size // group_count for size in sizes.values())
    smallest = smallest_group(supply.rows, columns, group_count)
    if smallest >= needed:
        return

    names = [name for name, size in sizes.items() if size]
    fixes = []
    fitting = smallest * group_count // BALANCED_SIZE_STEP * BALANCED_SIZE_STEP
    if fitting >= MIN_BALANCED_SIZE * len(names):
        keys = _joined([f"sizes.{name}" for name in names])
        together = " together" if len(names) > 1 else ""
        fixes.append(f"lower {keys} to {fitting:,}{together}")
    before_training = supply.before_training
    if before_training is not None and smallest_group(before_training, columns, group_count) > needed:
        fixes.append("lower sizes.train")
    file_keys = list(dict.fromkeys("`probe`" if name == "probe" else "`pool`" for name in names))
    fixes.append(f"name a file with more such rows as {_joined(file_keys)} of a source of your own")

    kind = " and ".join(columns).replace("concept", "label")
    raise too_few_rows(
        {"train": supply.training_size, **sizes},
        f"{supply.place}, one {kind} group has {smallest:,} rows, and the balanced sets need {needed:,}",
        f"You can {', or '.join(fixes)}.",
    )


def _joined(items: Sequence[str]) -> str:
    """Join the items as a sentence does, as in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
