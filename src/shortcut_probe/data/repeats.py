"""Rows whose texts occur more than once."""

from dataclasses import dataclass

import polars as pl

from shortcut_probe.errors import counted, listed

TEXTS = ["text", "text_pair"]


@dataclass(frozen=True)
class Distinct:
    rows: pl.DataFrame  # each text once with each of its labels
    duplicates: int
    conflicts: list[list[int]]  # for each text with several labels, a row with each

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Distinct":
        # Few rows share even the hash of their first text, and only those are compared.
        is_alike = rows["text"].hash().is_duplicated()
        alike = rows.select(*TEXTS, "label", "row").with_row_index().filter(is_alike)
        alike = alike.unique([*TEXTS, "label"], keep="first", maintain_order=True)
        kept = rows.filter((~is_alike).scatter(alike["index"], True))
        disputed = alike.filter(pl.len().over(TEXTS) > 1)
        return cls(
            kept,
            len(rows) - len(kept),
            disputed.group_by(TEXTS, maintain_order=True).agg("row")["row"].to_list(),
        )

    def notes(self) -> list[str]:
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
    """The numbers of those whose texts `other` has too."""
    return rows.join(other, TEXTS, "semi", nulls_equal=True, maintain_order="left")["row"].to_list()
