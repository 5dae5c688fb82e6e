"""Turning rows of text into token ids, without padding.

A "row" is one text or a pair of texts. Before it is tokenized, a row may be put into two templates. A pair
template joins a pair into one text, for a decoder that has no way of its own to mark pairs. A chat template
is the tokenizer's, and wraps the text as a user's message. A row that is too long is cut inside its texts, so
that the templates stay whole.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shortcut_probe.errors import UserError, first_line, shortened
from shortcut_probe.models.options import GENERATION, OFF, ON

Texts = tuple[str, str | None]  # a row: its text, and its second text if it is a pair
CHUNK_ROWS = 2048  # rows that are tokenized at a time, since a tokenizer's result takes 10 KB a row
MIN_TEXT_TOKENS = 4  # the least room that must be left for a text
TRIAL_MESSAGE = "qzxmarker"  # no template holds this word, so it shows whether one writes a message


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens of one row."""

    ids: np.ndarray
    types: np.ndarray | None = None  # which text of a pair each token is from, if the model reads that

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Chat:
    """A tokenizer's chat template, with a check that the texts which go into it also come out."""

    tokenizer: Any
    opens_reply: bool  # transformers' `add_generation_prompt`
    has_parts: bool = False  # whether the template reads a message as a list of typed parts, not a string

    @classmethod
    def for_tokenizer(cls, tokenizer: Any, opens_reply: bool) -> "Chat":
        """Return a chat that gives messages in the form that this template reads, found by trying both."""
        errors = []
        for has_parts in (False, True):
            chat = cls(tokenizer, opens_reply, has_parts)
            try:
                chat.render([TRIAL_MESSAGE])
            except UserError as error:
                errors.append(error)
            else:
                return chat
        raise errors[0]

    def render(self, texts: Sequence[str]) -> str:
        """Return the first text inside the template, as the user's message. A second text is the reply."""
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if self.has_parts else text}
            for role, text in zip(("user", "assistant"), texts, strict=False)
        ]
        try:
            rendered = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=self.opens_reply, tokenize=False, enable_thinking=False
            )
        except Exception as error:  # a template may raise anything
            raise UserError(
                f"The tokenizer's chat template failed ({first_line(error)}). Wrap the model in a function "
                "that builds its input."
            ) from error
        # Only the words are looked for, since a template may trim a text or escape its punctuation.
        words = re.findall(r"\w+", " ".join(texts).casefold())
        folded = rendered.casefold()
        if not all(word in folded for word in words):
            raise UserError(
                "The tokenizer's chat template leaves out some of the text, so the model would not see it. "
                f"It gives {shortened(repr(rendered), 200)}. Wrap the model in a function that builds its "
                "input."
            )
        return rendered


@dataclass(frozen=True)
class Tokenizing:
    """A tokenizer with a model's limit on tokens and its templates. Call it on rows to get their `Tokens`."""

    tokenizer: Any
    max_length: int
    pair_template: str | None = None  # without one, the tokenizer joins a pair in its own way
    truncation: str = "longest_first"  # transformers' strategy for a pair that the tokenizer joins
    chat: Chat | None = None  # set if the model gets its texts inside the tokenizer's chat template

    def __call__(self, rows: Sequence[Texts]) -> list[Tokens]:
        tokens = []
        for chunk in in_chunks(rows):
            encoded = self.encode(chunk)
            types = None if self.pair_template else encoded.get("token_type_ids")
            for row, ids in enumerate(encoded["input_ids"]):
                row_types = None if types is None else np.array(types[row])
                tokens.append(Tokens(np.array(ids, dtype=np.int64), row_types))
        return tokens

    def encode(self, rows: Sequence[Texts]) -> Mapping[str, list[list[int]]]:
        """Return the tokenizer's own output for the rows, such as `input_ids`, cut to `max_length`."""
        texts = [text for text, _ in rows]
        pairs = [pair for _, pair in rows if pair is not None] or None
        if self.chat or (pairs and self.pair_template):
            texts = self._render_within_limit(rows)
            pairs = None
        return self._tokenize(texts, pairs, truncation=self.truncation, max_length=self.max_length)

    def in_chat(self, opens_reply: bool) -> "Tokenizing":
        """Return a copy that puts each row inside the tokenizer's chat template."""
        if not self.tokenizer.chat_template:
            raise UserError(
                "The model takes its texts in a chat template, but this tokenizer has none. Use the "
                "tokenizer that the model was trained with."
            )
        tokenizing = replace(self, chat=Chat.for_tokenizer(self.tokenizer, opens_reply))
        (template_tokens,) = tokenizing.counts([("", None)])
        if template_tokens + MIN_TEXT_TOKENS > self.max_length:
            raise UserError(
                f"The chat template leaves no room for a text among {self.max_length} tokens. Raise "
                "--max-length."
            )
        return tokenizing

    def record_in(self, config: Any) -> None:
        """Write the templates in use into a model's config, so that the saved model is opened with them."""
        if self.pair_template:
            config.pair_template = self.pair_template
        if self.chat:
            config.chat_form = GENERATION if self.chat.opens_reply else ON
        else:
            config.chat_form = OFF

    def counts(self, rows: Sequence[Texts]) -> np.ndarray:
        """Return the number of tokens in each row, before any are cut.

        Outside a chat, a pair is counted as its two texts with a blank line between, so its count is rough.
        """
        counts = []
        for chunk in in_chunks(rows):
            texts = [self._render(*row) if self.chat else "\n\n".join(filter(None, row)) for row in chunk]
            counts += [len(ids) for ids in self._tokenize(texts, verbose=False)["input_ids"]]
        return np.array(counts)

    def shortened(self, rows: Sequence[Texts], room: int = 0) -> list[Texts]:
        """Return the rows, each cut to leave `room` tokens free within the limit, as an edit may need.

        The longer text of a pair is cut first.
        """
        limit = max(self.max_length - room, MIN_TEXT_TOKENS)
        result = list(rows)
        for row, count in enumerate(self.counts(rows)):
            texts = [text or "" for text in rows[row]]
            while count > limit:
                longer = max(texts, key=len)
                if len(longer) <= 1:
                    break
                # Guess the characters to drop from the share of tokens that are too many, and count again.
                excess = sum(map(len, texts)) * (count - limit) // count + 1
                characters = max(len(longer) - excess, len(longer) // 2)
                texts[texts.index(longer)] = self._cut_at_space(longer, characters)
                result[row] = (texts[0], texts[1] or None)
                (count,) = self.counts([result[row]])
        return result

    def _tokenize(self, *texts: list[str] | None, **options: Any) -> Any:
        """Call the tokenizer. It adds no special tokens to a chat, whose template writes them itself."""
        return self.tokenizer(*texts, add_special_tokens=self.chat is None, **options)

    def _cut_at_space(self, text: str, characters: int) -> str:
        """Return at most this many characters, from the end that the tokenizer keeps when it truncates.

        The word at the cut is dropped too, unless nothing else would be left.
        """
        if self.tokenizer.truncation_side == "left":
            return text[-characters:].partition(" ")[2] or text[-characters:]
        return text[:characters].rpartition(" ")[0] or text[:characters]

    def _render(self, text: str, text_pair: str | None = None) -> str:
        """Return the row as one string, inside its templates. A pair needs at least one of the two."""
        texts = [text] if text_pair is None else [text, text_pair]
        if text_pair is not None and self.pair_template:
            texts = [self.pair_template.format(text=text, text_pair=text_pair)]
        return self.chat.render(texts) if self.chat else texts[0]

    def _render_within_limit(self, rows: Sequence[Texts]) -> list[str]:
        """Return each row as one string inside its templates, with its texts cut to fit `max_length`."""
        rendered = [self._render(*row) for row in rows]
        for row, ids in enumerate(self._tokenize(rendered, verbose=False)["input_ids"]):
            if len(ids) > self.max_length:
                texts = [text for text in rows[row] if text is not None]
                rendered[row] = self._render(*self._drop_tokens(texts, len(ids) - self.max_length))
        return rendered

    def _drop_tokens(self, texts: list[str], count: int) -> list[str]:
        """Return the texts with `count` tokens dropped, each from the longer text, as encoders do.

        Cutting the joined string instead would drop the second text of a pair, or the end of the template.
        """
        ids_by_text = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        end = 0 if self.chat and self.tokenizer.truncation_side == "left" else -1
        for _ in range(count):
            longer = max(ids_by_text, key=len)
            if longer:
                longer.pop(end)
        return [self.tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in ids_by_text]


def in_chunks(rows: Sequence[Any], size: int = CHUNK_ROWS) -> Iterator[Any]:
    """Yield consecutive slices of `size` rows. The last may be shorter."""
    for start in range(0, len(rows), size):
        yield rows[start : start + size]
