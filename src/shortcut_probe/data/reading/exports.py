"""Reshaping what labelling and fine-tuning tools export into a table with plain texts and labels.

Label Studio, Prodigy, doccano, preference data and chat fine-tuning files are recognised by their columns.
Each reader takes a table of strings, in which an object's keys are dotted column names and a list is JSON. It
returns None for a table of another kind. To add a tool, write a reader and list it in `read_export`.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import multimode
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.columns import rival_label_columns
from shortcut_probe.errors import UserError, listed

# The columns that a tool adds for its own records.
LABEL_STUDIO_COLUMNS = (
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
)
PRODIGY_COLUMNS = ("answer", "accept", "options", "score", "priority", "meta.score")

PRODIGY_ANSWERS = {"accept", "reject", "ignore", ""}
CHAT_COLUMNS = ("messages", "conversations", "contents")
USER_ROLES = ("user", "human")
MODEL_ROLES = ("assistant", "gpt", "model")
PROMPT_COLUMNS = ("prompt", "instruction")
PREFERENCE_DOUBT = (
    "The rows are preferences, and the model got each pair of answers in one order only, and without any "
    "prompt that is kept apart from them. To audit a judge or a reward model, add --role judge or --role "
    "scorer."
)


@dataclass(frozen=True)
class Export:
    """A tool's table after reshaping. It keeps the number and order of the rows."""

    rows: pl.DataFrame
    answers: list[str]  # the columns that hold what the annotators chose
    notes: list[str]  # sentences for the user on how it was read
    doubts: list[str] = field(default_factory=list)  # why an audit on `answers` could not clear a model


def read_export(table: pl.DataFrame) -> Export:
    """Reshape the table if a known tool wrote it. Any other table is returned as it is, with no answers."""
    for read in (
        _read_flat_label_studio,
        _read_label_studio,
        _read_prodigy,
        _read_doccano,
        _read_preferences,
        _read_chats,
    ):
        if export := read(table):
            return export
    return Export(table, [], [])


def are_answers_to_a_prompt(texts: Sequence[str], columns: Sequence[str]) -> bool:
    """Return whether a pair of text columns stands beside a prompt, which a model of the pair never sees."""
    others = {name.strip().casefold() for name in columns if name not in texts}
    return len(texts) == 2 and not others.isdisjoint(PROMPT_COLUMNS)


def _has_columns(table: pl.DataFrame, *names: str) -> bool:
    return set(names) <= set(table.columns)


def json_objects(cell: str) -> list[dict[str, Any]]:
    """Return the objects in a cell that holds a JSON list, and [] for any other cell."""
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        return []
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _read_label_studio(table: pl.DataFrame) -> Export | None:
    """Read Label Studio's full JSON export, which has a row for each task, with all of its annotations.

    Each question that was put to the annotators becomes a column, which holds the answer of the majority.
    """
    column = "annotations" if "annotations" in table else "completions"
    imported = [name for name in table.columns if name.startswith("data.")]
    if column not in table or not imported:
        return None
    tasks = [_label_studio_votes(json_objects(cell)) for cell in table[column]]
    questions = list(dict.fromkeys(question for votes in tasks for question in votes))
    if not questions:
        raise UserError(
            "it is from Label Studio, but no task has a choice or a rating. Export the annotated tasks."
        )
    notes = ["It is from Label Studio. Skipped annotations and predictions do not count."]
    answers = {}
    for question in questions:
        answers[question] = [_majority(votes[question]) for votes in tasks]
        disputed = [row for row, votes in enumerate(tasks, 1) if len(set(votes[question])) > 1]
        if disputed:
            note = f"On '{question}', annotators disagree in {len(disputed):,} tasks, and the majority wins."
            if tied := [row for row in disputed if not answers[question][row - 1]]:
                note += f" A tie gives no label (rows {listed(tied, 5)})."
            notes.append(note)
    return Export(table.select(imported).hstack(pl.DataFrame(answers)), questions, notes)


def _label_studio_votes(annotations: list[dict[str, Any]]) -> dict[str, list[str]]:
    """List one task's answers to each question. If any annotation is the ground truth, only those count."""
    finished = [entry for entry in annotations if not (entry.get("was_cancelled") or entry.get("skipped"))]
    ground_truth = [entry for entry in finished if entry.get("ground_truth")]
    votes = defaultdict(list)
    for entry in ground_truth or finished:
        for result in entry.get("result") or []:
            if answer := _label_studio_answer(result.get("value") or {}):
                question = label_key(str(result.get("from_name", "label")))
                votes[question].append(answer)
    return votes


def _majority(votes: list[str]) -> str:
    """Return the answer with the most votes, or "" if there is a tie or no vote."""
    leaders = multimode(votes)
    return leaders[0] if len(leaders) == 1 else ""


def _label_studio_answer(value: dict[str, Any]) -> str | None:
    """Return an annotation's choices, taxonomy paths or rating as a JSON list, or None if it has none.

    An answer with a `start` is about a span and not about the whole text, so it gives None too.
    """
    paths = [" > ".join(path) for path in value.get("taxonomy") or []]
    numbers = [value[key] for key in ("rating", "number") if value.get(key) is not None]
    chosen = value.get("choices") or paths or numbers
    if not chosen or value.get("start") is not None:
        return None
    return json.dumps(sorted(map(str, chosen)), ensure_ascii=False)


def _read_flat_label_studio(table: pl.DataFrame) -> Export | None:
    """Read Label Studio's JSON-MIN or CSV export, which has a row for each annotation.

    These do not say which columns were imported and which are answers, unless an answer is structured.
    """
    if not _has_columns(table, "annotator", "annotation_id"):
        return None
    table = table.drop(LABEL_STUDIO_COLUMNS, strict=False)
    answers = []
    # JSON-MIN writes one choice under the question's name, and several under NAME.choices.
    for nested in [name for name in table.columns if name.endswith(".choices")]:
        name = nested.removesuffix(".choices")
        several = table[nested]
        merged = table.get_column(name, default=several).zip_with(several == "", several)
        table = table.with_columns(merged.alias(name)).drop(nested)
        answers.append(name)
    for cells in table.get_columns():
        if cells.str.contains(r'^\[?\s*\{\s*"(choices|rating|number|taxonomy)"').any():
            replacements = {}
            for cell in cells.unique():
                objects = json_objects(cell) or json_objects(f"[{cell}]")  # a list of objects, or just one
                if objects:
                    replacements[cell] = _label_studio_answer(objects[0]) or cell
            table = table.with_columns(cells.replace(replacements))
            answers.append(cells.name)
    answers = list(dict.fromkeys(answers + rival_label_columns(table)))
    return Export(table, answers, ["It is from Label Studio, with a row for each annotation."])


def _read_prodigy(table: pl.DataFrame) -> Export | None:
    """Read Prodigy's db-out, in which the `answer` to each task is to accept, reject or ignore it.

    If tasks have chosen options or different labels, only the accepted ones are labelled. If every task asks
    about the same label, accepting and rejecting it are the two classes.
    """
    if "answer" not in table:
        return None
    answers = table["answer"].replace_strict({cell: label_key(cell) for cell in table["answer"].unique()})
    column = next((name for name in ("accept", "label") if name in table), None)
    if "_input_hash" not in table and not (column and set(answers.unique()) <= PRODIGY_ANSWERS):
        return None
    names = [name for name in table[column].unique() if name] if column else []
    if column == "accept" or len(names) > 1:
        label = pl.when(answers == "accept").then(column).otherwise(pl.lit(""))
        note = "Only accepted tasks have a label."
        used_answers = ["accept"]
    else:
        yes = names[0] if names else "accept"
        no = f"not {yes}" if names else "reject"
        label = pl.lit(answers).replace_strict({"accept": yes, "reject": no}, default="")
        note = f"Accepted tasks are '{yes}', and rejected ones '{no}'."
        used_answers = ["accept", "reject"]
    unused = answers.filter(~answers.is_in(used_answers)).value_counts().sort("answer")
    if left_out := listed(f"{count:,} with the answer '{name}'" for name, count in unused.iter_rows()):
        note += f" Left out {left_out}."
    rows = table.with_columns(label=label)
    rows = rows.drop(pl.selectors.starts_with("_", "config."), *PRODIGY_COLUMNS, strict=False)
    return Export(rows, ["label"], [f"It is from Prodigy. {note}"])


def _read_doccano(table: pl.DataFrame) -> Export | None:
    """Read doccano's JSONL or CSV. Its older releases wrote `annotations` in place of a list of labels."""
    if _has_columns(table, "Comments", "label"):
        return Export(table.drop("Comments"), ["label"], [])
    if not _has_columns(table, "text", "annotations", "annotation_approver"):
        return None
    ids = [json.dumps([entry.get("label") for entry in json_objects(cell)]) for cell in table["annotations"]]
    rows = table.drop("annotations", "annotation_approver").with_columns(label=pl.Series(ids))
    note = "It is from doccano, which stored its labels' numbers and not their names."
    return Export(rows, ["label"], [note])


def _read_preferences(table: pl.DataFrame) -> Export | None:
    """Read rows of a chosen and a rejected answer as pairs, whose label "a" or "b" is the chosen one.

    The chosen answer comes first in a fixed random half of the rows, so that both labels occur.
    """
    if not _has_columns(table, "chosen", "rejected") or "label" in table or "text" in table:
        return None
    chosen = _replies(table["chosen"])
    rejected = _replies(table["rejected"])
    chosen_is_first = pl.Series(np.random.default_rng(0).permutation(len(table)) % 2 == 0)
    rows = table.drop("chosen", "rejected").with_columns(
        text_a=chosen.zip_with(chosen_is_first, rejected),
        text_b=rejected.zip_with(chosen_is_first, chosen),
        label=chosen_is_first.replace_strict({True: "a", False: "b"}),
    )
    chosen_is_longer = (chosen.str.len_chars() > rejected.str.len_chars()).to_numpy()
    note = (
        "It holds preferences. Each row's answers are text_a and text_b, in a random order, and its label is "
        "the chosen one. A prompt in another column or in an earlier turn is not part of either. The longer "
        f"answer is chosen in {chosen_is_longer.mean():.1%} of the rows."
    )
    return Export(rows, ["label"], [note], [PREFERENCE_DOUBT])


def _replies(cells: pl.Series) -> pl.Series:
    """Return the model's last reply for each cell that holds a chat, and any other cell as it is."""
    replies = []
    for cell in cells:
        turns = json_objects(cell)
        replies.append(_last_exchange(turns)[1] if turns else cell)
    return pl.Series(replies)


def _read_chats(table: pl.DataFrame) -> Export | None:
    """Read a fine-tuning file for chat models: the text is the user's last message, and the label the reply.

    If the table has a `label` already, the chat is what was judged, and the reply is just another column.
    """
    has_label = "label" in table
    if _has_columns(table, "prompt", "completion") and not has_label:
        if not json_objects(table["prompt"][0]):  # plain strings, and not lists of turns
            return Export(table, ["completion"], [])
        columns = ["prompt", "completion"]
    else:
        columns = [name for name in CHAT_COLUMNS if name in table and json_objects(table[name][0])][:1]
        if not columns:
            return None
    chats = ([turn for cell in row for turn in json_objects(cell)] for row in table[columns].iter_rows())
    texts, replies = zip(*map(_last_exchange, chats), strict=True)
    reply_column = "reply" if has_label else "label"
    rows = table.drop(columns).with_columns(pl.Series("text", texts), pl.Series(reply_column, replies))
    ending = "." if has_label else ", and the label is the reply."
    return Export(rows, ["label"], [f"It holds chats. The text is the user's last message{ending}"])


def _last_exchange(turns: list[dict[str, Any]]) -> tuple[str, str]:
    """Return the user's last message and the model's reply to it. Either is "" if there is none."""
    message = reply = ""
    for turn in turns:
        role = turn_role(turn)
        if role in USER_ROLES:
            message = turn_text(turn)
            reply = ""
        elif role in MODEL_ROLES:
            reply = turn_text(turn)
    return message, reply


def turn_role(turn: dict[str, Any]) -> str:
    """Return who speaks in a turn, in lower case, or "" if it does not say."""
    return label_key(str(turn.get("role") or turn.get("from") or ""))


def turn_text(turn: dict[str, Any]) -> str:
    """Return what a turn says, as OpenAI (`content`), ShareGPT (`value`) or Gemini (`parts`) store it."""
    content = turn.get("content") or turn.get("value") or turn.get("parts") or ""
    if isinstance(content, list):
        parts = [(part.get("text") or "") if isinstance(part, dict) else str(part) for part in content]
        content = "\n".join(parts)
    return content.strip() if isinstance(content, str) else json.dumps(content)
