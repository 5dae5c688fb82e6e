"""Following CDRE while transformers' Trainer runs."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from inspect import signature, unwrap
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
        self._last_step: int | None = None  # None until training begins
        self.history: list[dict[str, float]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """A resumed run measures nothing here. Its history goes on from where its checkpoint was saved."""
        if state.global_step == 0:
            self._measure(state, control, **kwargs)
            return
        logged = [
            {name: value for name, value in entry.items() if name == "step" or name.startswith("cdre")}
            for entry in state.log_history
            if "cdre" in entry
        ]
        self.history[:] = [entry for entry in self.history or logged if entry["step"] <= state.global_step]
        self._last_step = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % self._every == 0 or state.global_step == state.max_steps:
            self._measure(state, control, **kwargs)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """It follows the last step, and comes before the Trainer loads its best model."""
        if control.should_training_stop:
            self._measure_last(state, control, **kwargs)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not args.load_best_model_at_end:
            self._measure_last(state, control, **kwargs)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Stopping early after an epoch's evaluation comes after `on_epoch_end`."""
        self.on_epoch_end(args, state, control, **kwargs)

    on_evaluate = on_save

    def _measure_last(self, state: Any, control: Any, **kwargs: Any) -> None:
        if self._last_step not in (None, state.global_step):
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
        self._last_step = state.global_step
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
        parts, device = [], next(model.parameters()).device
        # A call leaves its truncation and padding in the tokenizer, and the Trainer would save those.
        encode = partial(
            deepcopy(tokenizer),
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=self._max_length,
        )
        for start in range(0, len(self._texts), self._batch_size):
            batch = encode(self._texts[start : start + self._batch_size], return_tensors="pt").to(device)
            mask = batch["attention_mask"][..., None]
            with without_dropout(model):
                layers = [_of_text(layer, mask.shape[1], model) for layer in _hidden_states(model, batch)]
            parts.append(torch.stack([(layer.float() * mask).sum(1) / mask.sum(1) for layer in layers]).cpu())
        return torch.cat(parts, dim=1).numpy()


def _of_text(layer: torch.Tensor, tokens: int, model: Any) -> torch.Tensor:
    """Return the states of the text's own tokens. Prompt tuning puts virtual tokens in front of them."""
    if layer.shape[1] == tokens:
        return layer
    if layer.shape[1] > tokens and any(hasattr(module, "prompt_encoder") for module in model.modules()):
        return layer[:, -tokens:]
    raise ValueError(
        f"CdreCallback gave {type(model).__name__} {tokens} tokens, but got states for {layer.shape[1]}, and "
        "cannot tell which are the text's. Return `hidden_states` for the text's own tokens."
    )


def _hidden_states(model: Any, batch: Any) -> Sequence[torch.Tensor]:
    """Of an encoder-decoder, the encoder's. Any module gets only the arguments that it takes."""
    taken = signature(unwrap(type(getattr(model, "_orig_mod", model)).forward)).parameters
    takes_any = any(item.kind is item.VAR_KEYWORD for item in taken.values())
    inputs = {**batch, "output_hidden_states": True}
    inputs = {name: value for name, value in inputs.items() if takes_any or name in taken}
    try:
        output = model(**inputs)
    except TypeError:  # a wrapper that hands its arguments on may add this one itself
        output = model(**{name: value for name, value in inputs.items() if name != "output_hidden_states"})
    for name in ("hidden_states", "encoder_hidden_states"):
        layers = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if isinstance(layers, list | tuple):
            return layers
    raise ValueError(
        f"CdreCallback needs the states of each layer, but {type(model).__name__} returns none. Return a "
        "dict whose `hidden_states` has a [texts, tokens, features] tensor for the embeddings and each layer."
    )
