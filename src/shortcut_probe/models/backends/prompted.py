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
        self.chat = None
        if tokenizer.chat_template:
            self.chat = Chat.for_tokenizer(tokenizer, opens_reply=True)
            _refuse_open_reasoning(self.chat)

        # An answer that goes on in the prompt's line starts with a space, which its first token includes.
        answer_prefix = ""
        if not (self.chat or model.config.is_encoder_decoder or self.prompt.endswith("\n")):
            self.prompt = self.prompt.rstrip(" ")
            answer_prefix = " "
        self.label_ids = [self._ids(answer_prefix + label) for label in self.labels]
        self._refuse_label_inside_another()

        longest_label = max(map(len, self.label_ids))
        room = token_limit - len(self._prompt_ids("", "")) - longest_label - SPARE_TOKENS
        self.max_length = options.token_limit(room)  # for each text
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
        """Score every label after each text's prompt.

        A label's "stem" is all of its tokens but the last. Labels with the same stem share a forward pass, so
        labels of one token each need only one.
        """
        cut_texts = [(self._cut(text), self._cut(pair)) for text, pair in texts]
        prompts = [self._prompt_ids(*row) for row in cut_texts]
        labels_by_stem = defaultdict(list)
        for label, ids in enumerate(self.label_ids):
            labels_by_stem[tuple(ids[:-1])].append(label)
        logits = np.zeros((len(texts), len(self.labels)))
        with inference_mode(self.model):
            for rows, inputs in unpadded_batches(self.model, {"input_ids": prompts}):
                for stem, labels in labels_by_stem.items():
                    log_probabilities = self._log_probabilities(inputs["input_ids"], stem)
                    for label in labels:
                        by_token = log_probabilities[:, range(len(stem) + 1), self.label_ids[label]]
                        logits[rows, label] = by_token.sum(1).cpu().numpy()
        truncated = [cut != tuple(whole) for cut, whole in zip(cut_texts, texts, strict=True)]
        return Predictions.from_logits(logits, np.array(truncated))

    def _refuse_label_inside_another(self) -> None:
        """Refuse a label whose tokens start with all of another's, since it can never be the likelier."""
        labelled_ids = zip(self.labels, self.label_ids, strict=True)
        for (short, short_ids), (long, long_ids) in product(labelled_ids, repeat=2):
            if short != long and long_ids[: len(short_ids)] == short_ids:
                raise UserError(
                    f"The label '{long}' starts with '{short}', and so could never win. Reword one with "
                    "--labels."
                )

    def _log_probabilities(self, prompts: torch.Tensor, stem: Sequence[int]) -> torch.Tensor:
        """Return the log probabilities of each token of an answer that starts with the tokens `stem`.

        `prompts` is [prompts, tokens], and the result is [prompts, len(stem) + 1, vocabulary].
        """
        answer_length = len(stem) + 1
        if self.model.config.is_encoder_decoder:
            start = prompts.new_tensor([self.model.generation_config.decoder_start_token_id, *stem])
            output = self.model(input_ids=prompts, decoder_input_ids=start.expand(len(prompts), -1))
        else:
            stems = prompts.new_tensor(stem).expand(len(prompts), -1)
            ids = torch.cat([prompts, stems], 1)
            options = {}
            if "logits_to_keep" in inspect.signature(without_peft(self.model).forward).parameters:
                options["logits_to_keep"] = answer_length  # skip the logits of the prompt's own tokens
            output = self.model(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
        return output.logits[:, -answer_length:].float().log_softmax(-1)

    def _prompt_ids(self, text: str | None, text_pair: str | None) -> list[int]:
        """Return the tokens of the prompt with these texts in it, inside any chat template."""
        prompt = self.prompt.format(text=text, text_pair=text_pair)
        if self.chat:
            return self._ids(self.chat.render([prompt]))
        return self.tokenizer(prompt, verbose=False)["input_ids"]

    def _cut(self, text: str | None) -> str | None:
        """Return the text's first `max_length` tokens. It is cut alone, so that the prompt stays whole."""
        if not text:
            return text
        ids = self._ids(text)
        return text if len(ids) <= self.max_length else self.tokenizer.decode(ids[: self.max_length])

    def _ids(self, text: str) -> list[int]:
        """Return the text's tokens, with no special tokens added."""
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]


def _refuse_open_reasoning(chat: Chat) -> None:
    """Refuse a template that starts the reply inside a reasoning block, even with thinking turned off."""
    tag = re.search(OPEN_REASONING_TAG, chat.render([TRIAL_MESSAGE]))
    if tag:
        raise UserError(
            f"The model's chat template opens a reasoning block ({tag[0].strip()}), so the model's next "
            "words are not its answer. Wrap the model in a function that lets it finish, and returns its "
            "label."
        )
