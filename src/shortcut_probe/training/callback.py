"""Following CDRE while transformers' Trainer runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from shortcut_probe.models.plain import without_dropout
from shortcut_probe.probes.arrays import binary_targets
from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.layers import layer_metrics


class CdreCallback(TrainerCallback):
    """Measures the deep-layer CDRE of fixed probe texts at the start, every `every` steps, and at the end.

    Each result goes to `history` and to the Trainer's log history. With `log=trainer.log`, it also reaches
    the console and whatever the Trainer reports to. Training itself is not changed.
    """

    def __init__(
        self,
        texts: Sequence[str] | Sequence[tuple[str, str]],
        concept: Any,
        shortcut: Any,
        *,
        every: int = 100,
        tokenizer: Any = None,
        max_length: int = 128,
        batch_size: int = 32,
        log: Callable[[dict[str, float]], None] | None = None,
    ) -> None:
        if every < 1:
            raise ValueError("every must be 1 or more")
        self._texts = list(texts)
        self._targets = binary_targets(concept, shortcut, len(self._texts))
        self._every, self._tokenizer, self._log = every, tokenizer, log
        self._max_length, self._batch_size = max_length, batch_size
        self.history: list[dict[str, float]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._measure(state, control, **kwargs)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % self._every == 0 or state.global_step == state.max_steps:
            self._measure(state, control, **kwargs)

    def _measure(self, state: Any, control: Any, model: Any, processing_class: Any = None, **_: Any) -> None:
        tokenizer = self._tokenizer or processing_class
        if tokenizer is None:
            raise ValueError(
                "CdreCallback needs a tokenizer: pass it `tokenizer`, or the Trainer `processing_class`"
            )
        layers = [cdre(layer, *self._targets) for layer in self._pooled(model, tokenizer)]
        deep = {name: value for layer, name, value in layer_metrics(layers, 1 / 3) if layer is None}
        entry = {name if name == "cdre" else f"cdre_{name}": value for name, value in deep.items()}
        self.history.append({"step": state.global_step} | entry)
        if self._log:
            due = control.should_log  # Trainer.log clears it, which would lose this step's loss
            self._log(entry)
            control.should_log = due
        else:
            state.log_history.append(dict(self.history[-1]))

    @torch.no_grad()
    def _pooled(self, model: Any, tokenizer: Any) -> np.ndarray:
        """[layers, texts, features], by a plain forward pass: the model may be wrapped, or have any head."""
        parts = []
        encode = partial(
            tokenizer, padding=True, padding_side="right", truncation=True, max_length=self._max_length
        )
        for start in range(0, len(self._texts), self._batch_size):
            batch = encode(self._texts[start : start + self._batch_size], return_tensors="pt").to(
                model.device
            )
            mask = batch["attention_mask"][..., None]
            with without_dropout(model):
                layers = model(**batch, output_hidden_states=True).hidden_states
            parts.append(torch.stack([(layer.float() * mask).sum(1) / mask.sum(1) for layer in layers]).cpu())
        return torch.cat(parts, dim=1).numpy()
