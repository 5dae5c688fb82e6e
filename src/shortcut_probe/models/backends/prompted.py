"""The predictor for a language model, which classifies a text by the likeliest answer to a prompt.

Nothing is generated. Each label's name is scored as a continuation of the prompt, so every answer is a label.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import without_peft
from shortcut_probe.models.inference import inference_mode, unpadded_batches
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import MIN_TEXT_TOKENS, TRIAL_MESSAGE, Chat, Texts, Tokenizing

# A tag such as <think> or [THINK] at the very end of a prompt. Closing tags do not match.
OPEN_REASONING_TAG = r"(?i)[<\[]\|?[\w:]*(?<!end_)(think|thought|reason)\w*\|?[>\]]\s*$"
SPARE_TOKENS = 4  # a margin: this many of the model's positions are left unused by the prompt and answer


class PromptedPredictor(Predictor):
    """A label's logit is the log probability of its tokens after the prompt, with no end token after them."""

    batch_size = 128

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        options: ModelOptions,
        task: Task,
        token_limit: int,
        fingerprint: Callable[[], Any],
    ) -> None:
        """`token_limit` is the model's, for prompt and answer. `fingerprint` identifies the weights."""
        if not without_peft(model).can_generate():
            raise UserError("--prompt is for a language model, and this is not one. Leave it out.")
        self.model = model
        self.tokenizer = tokenizer
        self.fingerprint = fingerprint
        self.prompt = str(options.prompt)
        self.labels = list(task.labels)
        self.has_pairs = task.has_pairs
        self.chat = None
        if tokenizer.chat_template:
            self.chat = Chat.for_tokenizer(tokenizer, opens_reply=True)
            _refuse_open_reasoning(self.chat)

        # An answer that goes on in the prompt's line starts with a space, which its first token includes.
        answer_prefix = ""
        if not (self.chat or model.config.is_encoder_decoder or self.prompt.endswith("\n")):
            self.prompt = self.prompt.rstrip(" ")
            answer_prefix = " "
        self.label_ids = [self.text_ids(answer_prefix + label) for label in self.labels]
        self._refuse_label_inside_another()

        longest_label = max(map(len, self.label_ids))
        # The most tokens that a row's texts could have together.
        self.room = token_limit - len(self.prompt_ids("", "")) - longest_label - SPARE_TOKENS
        self.max_length = options.token_limit(self.room)  # for each text
        if task.has_pairs:
            self.max_length //= 2
        if self.max_length < MIN_TEXT_TOKENS:
            raise UserError(
                f"--prompt leaves no room for a text among the model's {token_limit} tokens. Shorten it."
            )
        self.tokenizing = Tokenizing(tokenizer, self.max_length)

    def identity(self) -> Any:
        """Return the fingerprint, the prompt, the labels' tokens, and the way the chat template is called."""
        identity = [self.fingerprint(), self.prompt, self.label_ids, self.max_length]
        if "thinking" in str(self.tokenizer.chat_template):
            identity.append("no thinking")
        if self.chat and self.chat.has_parts:
            identity.append("typed parts")
        return identity

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """Score every label after each text's prompt."""
        cut_texts = self.cut_texts(texts)
        prompts = [self.prompt_ids(*row) for row in cut_texts]
        logits = np.zeros((len(texts), len(self.labels)))
        with inference_mode(self.model):
            for rows, inputs in unpadded_batches(self.model, {"input_ids": prompts}):
                batch_logits, _ = self.score(inputs["input_ids"])
                logits[rows] = batch_logits.cpu().numpy()
        truncated = [cut != tuple(whole) for cut, whole in zip(cut_texts, texts, strict=True)]
        return Predictions.from_logits(logits, np.array(truncated))

    def score(self, prompts: torch.Tensor, with_states: bool = False) -> tuple[torch.Tensor, Any]:
        """Return the logits [prompts, labels] of prompts [prompts, tokens], and the last pass's output.

        A label's "stem" is all of its tokens but the last. Labels with the same stem share a forward pass, so
        labels of one token each need only one. `with_states` puts the hidden states into the output.
        """
        labels_by_stem = defaultdict(list)
        for label, ids in enumerate(self.label_ids):
            labels_by_stem[tuple(ids[:-1])].append(label)
        logits = prompts.new_zeros((len(prompts), len(self.labels)), dtype=torch.float32)
        for stem, labels in labels_by_stem.items():
            answer_length = len(stem) + 1
            output = self._run_with_stem(prompts, stem, with_states)
            log_probabilities = output.logits[:, -answer_length:].float().log_softmax(-1)
            for label in labels:
                by_token = log_probabilities[:, range(answer_length), self.label_ids[label]]
                logits[:, label] = by_token.sum(1)
        return logits, output

    def cut_texts(self, rows: Sequence[Texts]) -> list[Texts]:
        """Return the rows with each text cut to `max_length` tokens, alone so that the prompt stays whole."""
        return [(self._cut(text), pair and self._cut(pair)) for text, pair in rows]

    def prompt_ids(self, text: str, text_pair: str | None) -> list[int]:
        """Return the tokens of the prompt with these texts in it, inside any chat template."""
        prompt = self.prompt.format(text=text, text_pair=text_pair)
        if self.chat:
            return self.text_ids(self.chat.render([prompt]))
        return self.tokenizer(prompt, verbose=False)["input_ids"]

    def text_ids(self, text: str) -> list[int]:
        """Return the text's tokens, with no special tokens added."""
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _refuse_label_inside_another(self) -> None:
        """Refuse a label whose tokens start with all of another's, since it can never be the likelier."""
        labelled_ids = zip(self.labels, self.label_ids, strict=True)
        for (short, short_ids), (long, long_ids) in product(labelled_ids, repeat=2):
            if short != long and long_ids[: len(short_ids)] == short_ids:
                raise UserError(
                    f"The label '{long}' starts with '{short}', and so could never win. Reword one with "
                    "--labels."
                )

    def _run_with_stem(self, prompts: torch.Tensor, stem: Sequence[int], with_states: bool) -> Any:
        """Return the model's output for the prompts, each followed by an answer that starts with `stem`.

        The last len(stem) + 1 positions of its logits predict the answer's tokens.
        """
        options: dict[str, Any] = {"output_hidden_states": with_states}
        if self.model.config.is_encoder_decoder:
            start = prompts.new_tensor([self.model.generation_config.decoder_start_token_id, *stem])
            return self.model(input_ids=prompts, decoder_input_ids=start.expand(len(prompts), -1), **options)
        stems = prompts.new_tensor(stem).expand(len(prompts), -1)
        ids = torch.cat([prompts, stems], 1)
        if "logits_to_keep" in inspect.signature(without_peft(self.model).forward).parameters:
            options["logits_to_keep"] = len(stem) + 1  # skip the logits of the prompt's own tokens
        return self.model(input_ids=ids, attention_mask=torch.ones_like(ids), **options)

    def _cut(self, text: str) -> str:
        """Return the text's first `max_length` tokens."""
        ids = self.text_ids(text)
        return text if len(ids) <= self.max_length else self.tokenizer.decode(ids[: self.max_length])


def _refuse_open_reasoning(chat: Chat) -> None:
    """Refuse a template that starts the reply inside a reasoning block, even with thinking turned off."""
    tag = re.search(OPEN_REASONING_TAG, chat.render([TRIAL_MESSAGE]))
    if tag:
        raise UserError(
            f"The model's chat template opens a reasoning block ({tag[0].strip()}), so the model's next "
            "words are not its answer. Wrap the model in a function that lets it finish, and returns its "
            "label."
        )
