"""A language model as a classifier: the label whose words are the likeliest answer to a prompt."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.models.architecture import without_peft
from shortcut_probe.models.chat import MARKER, Chat
from shortcut_probe.models.loading import load_weights, require_weights
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.models.plain import inferring, unpadded_batches
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts, Tokenizing

OPEN_REASONING = r"(?i)[<\[]\|?[\w:]*(?<!end_)(think|thought|reason)\w*\|?[>\]]\s*$"


def load_language_model(folder: Path) -> Any:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        model, report = load_weights(kind, folder, config)
    except Exception as error:
        raise UserError(
            f"The model in {folder} cannot be loaded as a language model: {first_line(error)}. For a "
            "classifier, leave --prompt out."
        ) from error
    require_weights(folder, set(report["missing_keys"]))
    return model


def _refuse_open_reasoning(chat: Chat) -> None:
    if opened := re.search(OPEN_REASONING, chat.render([MARKER])):
        raise UserError(
            f"The model's chat template opens a reasoning block ({opened[0].strip()}), in which a label "
            "is no answer. Wrap the model in a function that lets it finish, and returns its label."
        )


class PromptedPredictor(Predictor):
    """A label's logit is the log probability of its tokens, with no end token after them."""

    batch_size = 128

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        options: ModelOptions,
        task: Task,
        limit: int,
        fingerprint: Callable[[], Any],
    ) -> None:
        if not without_peft(model).can_generate():
            raise UserError("--prompt is for a language model, and this is not one. Leave it out.")
        self.model, self.tokenizer, self.fingerprint = model, tokenizer, fingerprint
        self.prompt, self.labels = str(options.prompt), list(task.labels)
        # An answer starts a turn of a chat, or else goes on from the prompt.
        continues = not (
            tokenizer.chat_template or model.config.is_encoder_decoder or self.prompt.endswith("\n")
        )
        self.prompt = self.prompt.rstrip(" ") if continues else self.prompt
        self.chat = Chat.of(tokenizer, opens_reply=True) if tokenizer.chat_template else None
        if self.chat:
            _refuse_open_reasoning(self.chat)
        self.answers = [self._ids(" " * continues + label) for label in self.labels]
        for a, first in zip(self.labels, self.answers, strict=True):
            for b, second in zip(self.labels, self.answers, strict=True):
                if a != b and second[: len(first)] == first:
                    raise UserError(
                        f"The label '{b}' starts with '{a}', and so could never win. Reword one with "
                        "--labels."
                    )
        room = limit - len(self._prompt_ids("", "")) - max(map(len, self.answers)) - 4
        self.max_length = options.within(room) // (1 + task.has_pairs)
        if self.max_length < 4:
            raise UserError(
                f"--prompt leaves no room for a text among the model's {limit} tokens. Shorten it."
            )
        self.tokenizing = Tokenizing(tokenizer, self.max_length)

    def identity(self) -> Any:
        thinks = ["no thinking"] if "thinking" in str(self.tokenizer.chat_template) else []
        parts = ["typed parts"] if self.chat and self.chat.has_parts else []
        return [self.fingerprint(), self.prompt, self.answers, self.max_length, *thinks, *parts]

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        shortened = [tuple(text and self._shortened(text) for text in row) for row in texts]
        prompts = [self._prompt_ids(*row) for row in shortened]
        # Answers that differ only in their last token share one pass.
        by_stem = defaultdict(list)
        for label, answer in enumerate(self.answers):
            by_stem[tuple(answer[:-1])].append(label)
        logits = np.zeros((len(texts), len(self.labels)))
        with inferring(self.model):
            for rows, inputs in unpadded_batches(self.model, {"input_ids": prompts}):
                for stem, labels in by_stem.items():
                    scores = self._log_probabilities(inputs["input_ids"], stem)
                    for label in labels:
                        logits[rows, label] = (
                            scores[:, range(len(stem) + 1), self.answers[label]].sum(1).cpu().numpy()
                        )
        return Predictions.of(
            logits, np.array([a != tuple(b) for a, b in zip(shortened, texts, strict=True)])
        )

    def _log_probabilities(self, prompts: torch.Tensor, stem: Sequence[int]) -> torch.Tensor:
        """[prompts, tokens of the answer, vocabulary]"""
        if self.model.config.is_encoder_decoder:
            start = prompts.new_tensor([self.model.generation_config.decoder_start_token_id, *stem])
            output = self.model(input_ids=prompts, decoder_input_ids=start.expand(len(prompts), -1))
        else:
            can_skip = "logits_to_keep" in inspect.signature(without_peft(self.model).forward).parameters
            ids = torch.cat([prompts, prompts.new_tensor(stem).expand(len(prompts), -1)], 1)
            output = self.model(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                **({"logits_to_keep": len(stem) + 1} if can_skip else {}),
            )
        return output.logits[:, -len(stem) - 1 :].float().log_softmax(-1)

    def _prompt_ids(self, text: str | None, text_pair: str | None) -> list[int]:
        prompt = self.prompt.format(text=text, text_pair=text_pair)
        if self.chat:
            return self._ids(self.chat.render([prompt]))
        return list(self.tokenizer(prompt, verbose=False)["input_ids"])

    def _shortened(self, text: str) -> str:
        """The text is cut, never the prompt around it."""
        ids = self._ids(text)
        return text if len(ids) <= self.max_length else self.tokenizer.decode(ids[: self.max_length])

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
