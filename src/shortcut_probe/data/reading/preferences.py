"""Reading preferences: a prompt, two answers to it, and which of them people found better.

Two layouts are known. One has the columns `chosen` and `rejected`, as TRL and RewardBench write them. The
other has two answers and a winner, as the Chatbot Arena does. A cell may be plain text or chat messages.

In the result, the two answers of a row are called a and b. They are in `text` and `text_pair`, the prompt is
in `prompt`, and the label is the better one's letter. Which answer is called a is drawn at random, so that
both labels are equally common however the file was ordered.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.columns import named_column, plain_name
from shortcut_probe.data.reading.exports import MODEL_ROLES, USER_ROLES, json_objects, turn_role, turn_text
from shortcut_probe.data.reading.labelled import OTHER_COLUMN_PREFIX, LabelledFile
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.tables import read_table
from shortcut_probe.errors import UserError, counted, listed, prefix_errors

Turn = dict[str, Any]  # one message of a chat

A = "a"
B = "b"
FIRST = "first"
SECOND = "second"
TIE = "tie"

# These are matched against a column's name as `plain_name` gives it.
PROMPT_NAMES = ("prompt", "instruction", "question", "query", "input")
ANSWER_STEMS = ("response", "answer", "output", "completion", "conversation", "candidate", "text", "")
ANSWER_NAMES = [
    ("chosen", "rejected"),
    ("chosenresponse", "rejectedresponse"),
    *((stem + one, stem + other) for stem in ANSWER_STEMS for one, other in ("ab", "12") if stem or one == A),
    (FIRST, SECOND),
]
WINNER_NAMES = ("winner", "label", "preference", "preferred", "better", "choice")
WINNER_FLAGS = {"winnermodela": FIRST, "winnermodelb": SECOND, "winnertie": TIE}
# These are matched against a winner's cell as `plain_name` gives it. A 0 may be the first answer, or a tie.
ANY_STEM = f"(model|{'|'.join(ANSWER_STEMS)})"
WINNER_VALUES = {
    FIRST: f"{ANY_STEM}[a1]|first|left",
    SECOND: f"{ANY_STEM}[b2]|second|right",
    TIE: "tie.*|draw|equal|same|both.*|neither",
}
ASSISTANT_MARK = "Assistant:"  # in a plain transcript, it starts each of the model's turns


def read_preferences(source: Any, options: ReadOptions, winners: Mapping[str, str]) -> LabelledFile:
    """Read a path, a hub id or a table in memory. Ties are counted in the notes, and left out of the rows.

    `winners` holds the user's meanings for values of the winner column: FIRST, SECOND or TIE.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data table"
    with prefix_errors(name):
        table = read_table(source, options)
        cells = table.rows
        notes = list(table.notes)
        prompt_column, answer_columns = _find_texts(cells, options.text)
        winner, winner_columns = _find_winners(cells, answer_columns, options.label, winners)
        texts = _texts(cells, prompt_column, answer_columns, notes)
        others = cells.drop(*answer_columns, *winner_columns, *filter(None, [prompt_column]))
        rows = _with_random_letters(texts.with_columns(winner=winner)).hstack(
            others.rename(lambda column: OTHER_COLUMN_PREFIX + column).get_columns()
        )

        decided = rows.filter(winner.is_in([FIRST, SECOND]))
        whole = decided.filter(pl.col("text") != "", pl.col("text_pair") != "")
        different = whole.filter(pl.col("text") != pl.col("text_pair"))
        if different.is_empty():
            raise UserError("it has no row with two different answers and a winner.")
    ties = int((winner == TIE).sum()) + len(whole) - len(different)
    if ties:
        are_ties = counted(ties, "row is a tie", "rows are ties")
        notes.append(f"{are_ties}, by the label or by having one answer twice. Ties are not scored.")
    return LabelledFile(
        different,
        text_columns=[*filter(None, [prompt_column]), *answer_columns],
        label_column=", ".join(winner_columns) or answer_columns[0],
        unlabelled=winner.null_count(),
        empty=len(decided) - len(whole),
        notes=notes,
        name=name,
        encoding=table.encoding,
        ties=ties,
    )


def _column_among(cells: pl.DataFrame, names: Sequence[str]) -> str | None:
    """Return the column that has the earliest of these plain names, or None if none has any."""
    by_plain_name = {plain_name(column): column for column in reversed(cells.columns)}
    return next((by_plain_name[name] for name in names if name in by_plain_name), None)


def _find_texts(cells: pl.DataFrame, named: Sequence[str]) -> tuple[str | None, list[str]]:
    """Return the prompt's column, or None if the answers hold their prompt, and the two answers' columns."""
    columns = [named_column(cells, name, "text") for name in named]
    if len(set(columns)) != len(columns) or len(columns) not in (0, 2, 3):
        raise UserError("`text` takes three different columns here: the prompt, and then the two answers.")
    if len(columns) == 3:
        return columns[0], columns[1:]
    for names in ANSWER_NAMES:
        found = [_column_among(cells, [name]) for name in names]
        if not columns and all(found):
            columns = [*filter(None, found)]
    if not columns:
        raise UserError(
            "it has no columns called chosen and rejected, or answer_a and answer_b. Name the prompt's "
            f"column and the two answers' as `text`, from: {listed(cells.columns, 30)}."
        )
    return _column_among(cells.drop(columns), PROMPT_NAMES), columns


def _find_winners(
    cells: pl.DataFrame, answer_columns: Sequence[str], named: str | None, meanings: Mapping[str, str]
) -> tuple[pl.Series, list[str]]:
    """Return each row's winner, as FIRST, SECOND, TIE or null, and the columns that it was read from."""
    is_chosen = ["chosen" in column.lower() for column in answer_columns]
    if not named and any(is_chosen):
        return pl.repeat(FIRST if is_chosen[0] else SECOND, len(cells), eager=True), []

    flags = {column: WINNER_FLAGS[plain_name(column)] for column in cells.columns if _is_winner_flag(column)}
    if not named and len(flags) > 1:
        is_set = pl.col(flags).str.to_lowercase().is_in(["1", "1.0", "true"])
        rows = cells.select(is_set).rename(flags).iter_rows(named=True)
        marked = [[winner for winner, value in row.items() if value] for row in rows]
        return pl.Series([row[0] if len(row) == 1 else None for row in marked], dtype=pl.String), [*flags]

    column = named_column(cells, named, "label") if named else _column_among(cells, WINNER_NAMES)
    if not column:
        raise UserError(
            "no column says which answer won. Name the `label` column, or call the answers' columns chosen "
            "and rejected."
        )
    values = [value for value in cells[column].unique().sort() if value]
    return cells[column].replace_strict(_meanings(values, answer_columns, meanings), default=None), [column]


def _is_winner_flag(column: str) -> bool:
    return plain_name(column) in WINNER_FLAGS


def _meanings(
    values: Sequence[str], answer_columns: Sequence[str], given: Mapping[str, str]
) -> dict[str, str]:
    """Return the winner that each value of the winner's column stands for, or ask the user about them."""
    known = {
        label_key(column): winner for column, winner in zip(answer_columns, (FIRST, SECOND), strict=True)
    }
    known |= {label_key(value): winner for value, winner in given.items() if winner in WINNER_VALUES}
    # Beside a 0 or a -1, a 1 may mean either answer. So numbers are read only if they are 1 and 2.
    numbers = {key for key in map(label_key, values) if re.fullmatch(r"-?[\d.]+", key)}
    unclear = set() if numbers <= {"1", "2"} else numbers
    meanings = {}
    for value in values:
        key = label_key(value)
        usual = [winner for winner, words in WINNER_VALUES.items() if re.fullmatch(words, plain_name(key))]
        if key in known:
            meanings[value] = known[key]
        elif usual and key not in unclear:
            meanings[value] = usual[0]
    unknown = [value for value in values if value not in meanings]
    if unknown:
        pairs = " ".join(f"{value}=..." for value in unknown[:5])
        raise UserError(
            f"its winners include {listed(unknown, 5)}. Nothing is guessed. Say whether each means "
            f"{FIRST}, {SECOND} or {TIE}: --labels {pairs}"
        )
    return meanings


def _texts(
    cells: pl.DataFrame, prompt_column: str | None, answer_columns: Sequence[str], notes: list[str]
) -> pl.DataFrame:
    """Return the plain texts of each row, in the columns `prompt`, FIRST and SECOND."""
    given_prompts = _without_lists(cells[prompt_column], notes) if prompt_column else [""] * len(cells)
    answers = [_without_lists(cells[column], notes) for column in answer_columns]
    rows = []
    for prompt, first, second in zip(given_prompts, *answers, strict=True):
        shared_turns, first, second = _split_shared_turns(first, second)
        # The answers' own turns are the whole chat, of which a prompt in plain text may be only a part.
        turns = max(shared_turns, _turns(prompt), key=len)
        if turns:
            prompt = _transcript(turns)
        elif not prompt_column:
            prompt, first, second = _split_shared_start(first, second)
        rows.append((prompt, first, second))
    texts = pl.DataFrame(rows, schema=dict.fromkeys(["prompt", FIRST, SECOND], pl.String), orient="row")

    if 2 * (texts["prompt"] == "").sum() > len(texts):
        raise UserError(
            "most of its rows have no prompt. Name the prompt's column and the two answers' as `text`, from: "
            f"{listed(cells.columns, 30)}."
        )
    if not prompt_column:
        notes.append("The prompt is what both answers of a row start with.")
    return texts


def _without_lists(cells: pl.Series, notes: list[str]) -> pl.Series:
    """Return the first text of each cell if all are JSON lists of texts. A lone such cell is an answer."""
    if not cells.str.starts_with('["').all():
        return cells
    try:
        lists = [json.loads(cell) for cell in cells]
    except (ValueError, RecursionError):
        return cells
    if any(len(texts) > 1 for texts in lists):
        notes.append(f"The column {cells.name} holds lists of texts, and only the first of each was read.")
    return pl.Series([texts[0].strip() for texts in lists])


def _turns(cell: str) -> list[Turn]:
    """Return the messages of a cell that holds a chat, and none for any other cell."""
    turns = json_objects(cell) if cell.startswith("[") else []
    return turns if all(map(turn_role, turns)) else []


def _split_shared_turns(first: str, second: str) -> tuple[list[Turn], str, str]:
    """Return the turns that two chats start with, and the rest of each as a text. Plain texts have none."""
    chats = [_turns(first), _turns(second)]
    if not all(chats):
        return [], first, second
    earlier_turns = zip(chats[0][:-1], chats[1][:-1], strict=False)
    shared = [one for one, _ in takewhile(lambda turns: turns[0] == turns[1], earlier_turns)]
    first, second = (
        "" if turn_role(chat[-1]) in USER_ROLES else _transcript(chat[len(shared) :]) for chat in chats
    )
    return shared, first, second


def _transcript(turns: Sequence[Turn]) -> str:
    """Return a chat as one text. A single message stands alone, and several get their speakers' names."""
    if len(turns) == 1:
        return turn_text(turns[0])
    speakers = dict.fromkeys(USER_ROLES, "user") | dict.fromkeys(MODEL_ROLES, "assistant")
    lines = []
    for turn in turns:
        role = turn_role(turn)
        lines.append(f"{speakers.get(role, role).capitalize()}: {turn_text(turn)}")
    return "\n\n".join(lines)


def _split_shared_start(first: str, second: str) -> tuple[str, str, str]:
    """Return the prompt that two plain texts both start with, and the rest of each.

    In a transcript, the prompt ends before the model's last turn. Otherwise it is all their shared words.
    """
    shared = os.path.commonprefix([first, second])  # noqa: RUF071 (these are texts, and not paths)
    prompt, mark, _ = shared.rpartition(ASSISTANT_MARK if ASSISTANT_MARK in shared else " ")
    start = len(prompt + mark)
    return prompt.strip(), first[start:].strip(), second[start:].strip()


def _with_random_letters(texts: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with the better answer as b in a fixed random half of them, and as a in the rest."""
    b_is_better = pl.Series(np.random.default_rng(0).permutation(len(texts)) % 2 == 1)
    first_is_a = pl.lit(b_is_better) == (pl.col("winner") == SECOND)
    return texts.select(
        row=pl.int_range(1, len(texts) + 1),
        prompt="prompt",
        text=pl.when(first_is_a).then(FIRST).otherwise(SECOND),
        text_pair=pl.when(first_is_a).then(SECOND).otherwise(FIRST),
        label=b_is_better.replace_strict({True: B, False: A}),
    )
