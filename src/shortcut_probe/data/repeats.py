"""Finding rows whose texts occur more than once, within one file or in two.

The tables here have the columns row (its number in the file), text, text_pair and label.
"""

from dataclasses import dataclass

import polars as pl

from shortcut_probe.errors import counted, listed

TEXT_COLUMNS = ["text", "text_pair"]


@dataclass(frozen=True)
class DistinctRows:
    """A file's rows without duplicates, and what was repeated."""

    rows: pl.DataFrame  # each text once with each of its labels
    duplicates: int  # the number of rows that were dropped
    conflicts: list[list[int]]  # for each text that has several labels, the number of a row with each

    @classmethod
    def from_rows(cls, rows: pl.DataFrame) -> "DistinctRows":
        """Keep the first row of each combination of texts and label, in the file's order."""
        # Few rows share even the hash of their first text, and only those are compared.
        may_repeat = rows["text"].hash().is_duplicated()
        suspects = rows.select(*TEXT_COLUMNS, "label", "row").with_row_index().filter(may_repeat)
        firsts = suspects.unique([*TEXT_COLUMNS, "label"], keep="first", maintain_order=True)
        kept = rows.filter((~may_repeat).scatter(firsts["index"], True))
        disputed = firsts.filter(pl.len().over(TEXT_COLUMNS) > 1)
        conflicts = disputed.group_by(TEXT_COLUMNS, maintain_order=True).agg("row")["row"].to_list()
        return cls(kept, len(rows) - len(kept), conflicts)

    def notes(self) -> list[str]:
        """Return the sentences that tell the user about duplicates and conflicting labels."""
        notes = []
        if self.duplicates:
            duplicates = counted(self.duplicates, "row is a duplicate", "rows are duplicates")
            notes.append(f"{duplicates} of another. Each was counted once.")
        if self.conflicts:
            examples = "; ".join(f"rows {listed(rows, 3)}" for rows in self.conflicts[:3])
            texts = counted(len(self.conflicts), "text occurs", "texts occur")
            notes.append(f"{texts} with conflicting labels, as in {examples}.")
        return notes


def shared_rows(rows: pl.DataFrame, other: pl.DataFrame) -> list[int]:
    """Return the numbers of the rows whose texts are also in `other`, whatever their labels."""
    return rows.join(other, TEXT_COLUMNS, "semi", nulls_equal=True, maintain_order="left")["row"].to_list()
