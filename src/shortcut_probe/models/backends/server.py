"""A language model behind an OpenAI-compatible server, as a classifier, a judge or a scorer.

The key comes from OPENAI_API_KEY. A server may echo it, so it is blanked in all that the server sends back.
"""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import openai

from shortcut_probe.errors import UserError, first_line, listed
from shortcut_probe.models.backends.function import RESUME_ADVICE, FunctionPredictor
from shortcut_probe.models.backends.raters import FunctionRater
from shortcut_probe.models.options import JUDGE, ModelOptions, Task
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.prompts import ROLE_FIELDS, answer_names, label_in, prompt_template, score_in

KEY_VARIABLE = "OPENAI_API_KEY"
CONCURRENT_REQUESTS = 8
RETRIES = 6  # the client waits as long as a server asks, and otherwise for about 20 seconds in all
MAX_REPLY_TOKENS = 1024
# Under a status of 400, these words mean that the server refuses this one text, and not every request.
REFUSED_TEXT = re.compile("context|too long|content.?(filter|policy|management)|flagged", re.IGNORECASE)


class Server:
    """Sends prompts to one model of a server, several at a time."""

    def __init__(self, url: str, model_name: str | None) -> None:
        parts = urlsplit(url)
        if "@" in url or parts.query or parts.fragment:
            raise UserError(
                f"The model's URL holds a password or a query, which would be saved with the results. Give "
                f"the bare URL, and put the key in {KEY_VARIABLE}."
            )
        if not model_name:
            raise UserError(f"{url} is a server. Say which of its models to ask, with --model-name.")
        self.url = url
        self.model_name = model_name
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._settings: dict[str, Any] = {"temperature": 0, "max_completion_tokens": MAX_REPLY_TOKENS}
        # The client insists on a key, though a local server needs none.
        self._client = openai.OpenAI(
            base_url=url.rstrip("/").removesuffix("/chat/completions"),
            api_key=self._key or "none",
            max_retries=RETRIES,
        )

    def replies(self, prompts: Sequence[str]) -> list[str]:
        """Return the reply to each prompt. Where there is none, its place holds the reason, in brackets."""
        pool = ThreadPoolExecutor(CONCURRENT_REQUESTS)
        try:
            return [self._without_key(reply) for reply in pool.map(self._reply, prompts)]
        except openai.OpenAIError as error:
            cause = self._without_key(first_line(error))
            message = f"The server {self.url} failed ({cause}). {_fix_for(error)}"
        finally:
            pool.shutdown(cancel_futures=True)
        raise UserError(message)  # outside the handler, so that it carries no trace of the server's own words

    def _reply(self, prompt: str) -> str:
        settings = self._settings
        try:
            completion = self._client.chat.completions.create(
                model=self.model_name, messages=[{"role": "user", "content": prompt}], **settings
            )
        except openai.BadRequestError as error:
            if error.param in settings:  # reasoning models take no temperature
                self._settings = {name: value for name, value in settings.items() if name != error.param}
                return self._reply(prompt)
            if not REFUSED_TEXT.search(str(error)):
                raise
            return f"(refused: {first_line(error)})"
        if not getattr(completion, "choices", None):
            raise openai.OpenAIError("Its reply is no chat completion")
        choice = completion.choices[0]
        text = choice.message.content or ""
        if choice.finish_reason == "length":  # its last line may stop in the middle of a word or a number
            text += " (cut short)"
        return text.strip() or "(an empty reply)"

    def _without_key(self, text: str) -> str:
        """Blank the key in a text. A key of a few letters is a local server's dummy, and may be any word."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _fix_for(error: openai.OpenAIError) -> str:
    """Return what the user can do about a request that failed, even when it was tried again."""
    if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
        return f"Put a valid key in {KEY_VARIABLE}."
    if isinstance(error, openai.APIConnectionError | openai.RateLimitError | openai.InternalServerError):
        return f"It was tried {RETRIES + 1} times. Check that the server is up. {RESUME_ADVICE}"
    return "Check --model-name, and the URL, which usually ends in /v1."


def open_server(url: str, options: ModelOptions, task: Task) -> Predictor:
    """Return the predictor that asks a server's model, in the task's role or else as a classifier."""
    server = Server(url, options.model_name)
    template = prompt_template(options.prompt, task)
    if not template:
        raise UserError("A server needs a --prompt: a question that holds {text}, and names the labels.")
    return ServedRater(server, template, task) if task.role else ServedClassifier(server, template, task)


class ServedClassifier(FunctionPredictor):
    """Reads a label in each reply. A reply that has none is counted, like a function's unknown answer."""

    def __init__(self, server: Server, template: str, task: Task) -> None:
        super().__init__(server.replies, server.url, task, None)
        self.server = server
        self.template = template

    def identity(self) -> Any:
        return [*super().identity(), self.server.model_name, self.template]

    def _call(self, texts: Sequence[Any]) -> tuple[list[Any], None]:
        prompts = [self.template.format(text=text, text_pair=pair) for text, pair in texts]
        return [label_in(reply, self.task.labels) or reply for reply in self.server.replies(prompts)], None


class ServedRater(FunctionRater):
    """Reads a verdict or a score in each reply."""

    def __init__(self, server: Server, template: str, task: Task) -> None:
        super().__init__(server.replies, server.url, task)
        self.server = server
        self.template = template
        self.names = answer_names(template, task) if task.role == JUDGE else ()

    def identity(self) -> Any:
        return [*super().identity(), self.server.model_name, self.template, self.names]

    def advice(self) -> str:
        wanted = f"one of {listed(self.names)}" if self.names else "a number"
        return f"Have the --prompt ask for {wanted}, alone on a line or in double square brackets."

    def ask(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], None]:
        fields = ROLE_FIELDS[str(self.task.role)]
        prompts = [self.template.format(**dict(zip(fields, texts, strict=True))) for texts in inputs]
        return [self._read(reply) for reply in self.server.replies(prompts)], None

    def _read(self, reply: str) -> float | str:
        """Return the number that a reply stands for, or else the reply in quotes, which is no verdict."""
        if self.names:
            first, second = self.names
            verdicts = {first: 0.0, second: 1.0, "tie": 0.5}
            number = verdicts.get(label_in(reply, [*verdicts]) or "")
        else:
            number = score_in(reply)
        return f'"{reply}"' if number is None else number
