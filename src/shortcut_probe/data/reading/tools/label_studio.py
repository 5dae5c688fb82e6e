"""Label Studio: its JSON export, and the flat JSON-MIN and CSV ones."""

import json
from collections import Counter
from typing import Any

import polars as pl

from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.columns import rival_labels
from shortcut_probe.data.reading.tools import Export, objects_in
from shortcut_probe.errors import UserError, listed

BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")


def read_export(table: pl.DataFrame) -> Export | None:
    if {"annotator", "annotation_id"} <= set(table.columns):
        return _flat_export(table.drop(BOOKKEEPING, strict=False))
    column = next((name for name in ("annotations", "completions") if name in table.columns), None)
    fields = [name for name in table.columns if name.startswith("data.")]
    if not (column and fields):
        return None
    tasks = [_votes(objects_in(cell)) for cell in table[column]]
    questions = list(dict.fromkeys(question for votes in tasks for question in votes))
    if not questions:
        raise UserError(
            "it is from Label Studio, but no task has a choice or a rating. Export the annotated tasks."
        )
    notes = ["It is from Label Studio. Skipped annotations and predictions do not count."]
    answers = {}
    for question in questions:
        ranked = [votes.get(question, Counter()).most_common(2) for votes in tasks]
        tied = [row for row, top in enumerate(ranked, 1) if top[1:] and top[0][1] == top[1][1]]
        answers[question] = [
            top[0][0] if top and (not top[1:] or top[0][1] > top[1][1]) else "" for top in ranked
        ]
        if disputed := sum(len(top) > 1 for top in ranked):
            ties = f" A tie gives no label (rows {listed(tied, 5)})." if tied else ""
            notes.append(
                f"On '{question}', annotators disagree in {disputed:,} tasks, and the majority wins.{ties}"
            )
    return Export(table.select(fields).hstack(pl.DataFrame(answers)), questions, notes)


def _flat_export(table: pl.DataFrame) -> Export:
    """It does not say which columns were imported and which are answers, unless an answer is structured."""
    answers = []
    for nested in [
        name for name in table.columns if name.endswith(".choices")
    ]:  # several choices, in JSON-MIN
        name = nested.removesuffix(".choices")
        single = table[name] if name in table.columns else table[nested]
        table = table.with_columns(single.zip_with(table[nested] == "", table[nested]).alias(name)).drop(
            nested
        )
        answers.append(name)
    for cells in table.get_columns():
        if cells.str.contains(r'^\[?\s*\{\s*"(choices|rating|number|taxonomy)"').any():
            read = {
                cell: _chosen((objects_in(cell) or objects_in(f"[{cell}]") or [{}])[0])
                for cell in cells.unique()
            }
            table = table.with_columns(cells.replace({cell: found for cell, found in read.items() if found}))
            answers.append(cells.name)
    note = "It is from Label Studio, with a row for each annotation."
    return Export(table, [*dict.fromkeys([*answers, *rival_labels(table)])], [note])


def _chosen(value: dict[str, Any]) -> str | None:
    """As a JSON list. A choice for a span is not the text's."""
    chosen = value.get("choices") or [" > ".join(path) for path in value.get("taxonomy") or []]
    chosen = chosen or [value[key] for key in ("rating", "number") if value.get(key) is not None]
    return (
        json.dumps(sorted(map(str, chosen)), ensure_ascii=False)
        if chosen and value.get("start") is None
        else None
    )


def _votes(annotations: list[dict[str, Any]]) -> dict[str, Counter[str]]:
    """For each question. An annotation that is marked as the ground truth outranks the others."""
    done = [entry for entry in annotations if not (entry.get("was_cancelled") or entry.get("skipped"))]
    votes: dict[str, Counter[str]] = {}
    for entry in [entry for entry in done if entry.get("ground_truth")] or done:
        for result in entry.get("result") or []:
            if answer := _chosen(result.get("value") or {}):
                votes.setdefault(label_key(str(result.get("from_name", "label"))), Counter())[answer] += 1
    return votes
