"""Text to token ids, without padding."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shortcut_probe.errors import UserError
from shortcut_probe.models.chat import Chat
from shortcut_probe.models.options import GENERATION, OFF, ON

Texts = tuple[str, str | None]
CHUNK_ROWS = 2048  # a tokenizer's result takes 10 KB a row


def _chunks(rows: Sequence[Texts]) -> Iterator[Sequence[Texts]]:
    return (rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS))


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: np.ndarray
    types: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Tokenizing:
    tokenizer: Any
    max_length: int
    pair_template: str | None = None  # without one, the tokenizer joins a pair in its own way
    truncation: str = "longest_first"
    chat: Chat | None = None  # if the model gets its texts inside the tokenizer's chat template

    def in_chat(self, opens_reply: bool) -> "Tokenizing":
        """Return a copy that puts each row inside the tokenizer's chat template."""
        if not self.tokenizer.chat_template:
            raise UserError(
                "The model takes its texts in a chat template, but this tokenizer has none. Use the "
                "one that it was trained with."
            )
        tokenizing = replace(self, chat=Chat.of(self.tokenizer, opens_reply))
        if tokenizing.counts([("", None)])[0] + 4 > self.max_length:
            raise UserError(
                f"The chat template leaves no room for a text among {self.max_length} tokens. Raise "
                "--max-length."
            )
        return tokenizing

    def record_in(self, config: Any) -> None:
        """Write the form of the texts into a model's config, so that the saved model is opened with it."""
        if self.pair_template:
            config.pair_template = self.pair_template
        if self.chat:
            config.chat_form = GENERATION if self.chat.opens_reply else ON
        else:
            config.chat_form = OFF

    def encode(self, rows: Sequence[Texts]) -> Mapping[str, list[list[int]]]:
        first, second = [text for text, _ in rows], [pair for _, pair in rows if pair is not None]
        if self.chat or (second and self.pair_template):
            first, second = self._join(rows), []
        return self._tokenize(first, second or None, truncation=self.truncation, max_length=self.max_length)

    def _tokenize(self, *texts: list[str] | None, **options: Any) -> Any:
        """A chat template writes the special tokens itself."""
        return self.tokenizer(*texts, add_special_tokens=self.chat is None, **options)

    def __call__(self, rows: Sequence[Texts]) -> list[Tokens]:
        return [tokens for chunk in _chunks(rows) for tokens in self._tokens(chunk)]

    def _tokens(self, rows: Sequence[Texts]) -> list[Tokens]:
        encoded = self.encode(rows)
        types = None if self.pair_template else encoded.get("token_type_ids")
        return [
            Tokens(np.array(ids, dtype=np.int64), None if types is None else np.array(types[row]))
            for row, ids in enumerate(encoded["input_ids"])
        ]

    def counts(self, rows: Sequence[Texts]) -> np.ndarray:
        """Of tokens, before any are cut."""
        texts = (["\n\n".join(filter(None, row)) for row in chunk] for chunk in _chunks(rows))
        if self.chat:
            texts = ([self._render(*row) for row in chunk] for chunk in _chunks(rows))
        encoded = (self._tokenize(whole, verbose=False)["input_ids"] for whole in texts)
        return np.array([len(ids) for chunk in encoded for ids in chunk])

    def shortened(self, rows: Sequence[Texts], room: int) -> list[Texts]:
        """What the model would see of each row, less `room` tokens. The longer text of a pair is cut."""
        result, limit = list(rows), max(self.max_length - room, 4)
        for row, count in enumerate(self.counts(rows)):
            texts = [text or "" for text in rows[row]]
            while count > limit and len(longer := max(texts, key=len)) > 1:
                kept = len(longer) - sum(map(len, texts)) * (count - limit) // count - 1
                texts[texts.index(longer)] = self._cut(longer, max(kept, len(longer) // 2))
                result[row] = texts[0], texts[1] or None
                (count,) = self.counts([result[row]])
        return result

    def _cut(self, text: str, characters: int) -> str:
        if self.tokenizer.truncation_side == "left":
            return text[-characters:].partition(" ")[2] or text[-characters:]
        return text[:characters].rpartition(" ")[0] or text[:characters]

    def _render(self, text: str, text_pair: str | None = None) -> str:
        """Return the row as one string, inside its templates."""
        texts = [text] if text_pair is None else [text, text_pair]
        if text_pair is not None and self.pair_template:
            texts = [self.pair_template.format(text=text, text_pair=text_pair)]
        return self.chat.render(texts) if self.chat else texts[0]

    def _join(self, rows: Sequence[Texts]) -> list[str]:
        joined = [self._render(*row) for row in rows]
        for row, ids in enumerate(self._tokenize(joined, verbose=False)["input_ids"]):
            if len(ids) > self.max_length:
                texts = [text for text in rows[row] if text is not None]
                joined[row] = self._shorten(texts, len(ids) - self.max_length)
        return joined

    def _shorten(self, texts: list[str], excess: int) -> str:
        """Cut from the longer text, as encoders do. Cutting the joined text would drop the second one."""
        pieces = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        end = 0 if self.chat and self.tokenizer.truncation_side == "left" else -1
        for _ in range(excess):
            if longer := max(pieces, key=len):
                longer.pop(end)
        return self._render(
            *(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in pieces)
        )
