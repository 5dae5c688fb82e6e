"""Putting texts into a tokenizer's chat template, and checking that they come out of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shortcut_probe.errors import UserError, first_line, shortened

MARKER = "qzxmarker"  # no template holds this word, so it shows whether one writes a message


@dataclass(frozen=True)
class Chat:
    tokenizer: Any
    opens_reply: bool  # transformers' `add_generation_prompt`
    has_parts: bool = False  # whether the template reads a message as a list of typed parts

    @classmethod
    def of(cls, tokenizer: Any, opens_reply: bool) -> "Chat":
        """Return a chat whose messages have the form that this template reads."""
        chat = cls(tokenizer, opens_reply)
        try:
            chat.render([MARKER])
        except UserError as error:
            chat = replace(chat, has_parts=True)
            try:
                chat.render([MARKER])
            except UserError:
                raise error from None
        return chat

    def render(self, texts: Sequence[str]) -> str:
        """Return the user's message in the template. A second text is the assistant's reply."""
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
        if not all(_holds(rendered, text) for text in texts):
            raise UserError(
                "The tokenizer's chat template leaves out some of the text, so the model would not see it. "
                f"It gives {shortened(repr(rendered), 200)}. Wrap the model in a function that builds its "
                "input."
            )
        return str(rendered)


def _holds(rendered: str, text: str) -> bool:
    """Return whether every word of the text is there. A template may trim it, or escape its punctuation."""
    rendered = rendered.casefold()
    return all(word in rendered for word in re.findall(r"\w+", text.casefold()))
