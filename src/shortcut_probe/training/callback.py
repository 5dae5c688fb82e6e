"""`CdreCallback`, with which users follow CDRE while transformers' Trainer trains their model.

CDRE is the absolute cosine between the directions of two linear probes on a layer's hidden states. One probe
reads the *concept*, which is the label, and the other reads the shortcut. Our own loop does not use it.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from inspect import signature, unwrap
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from shortcut_probe.models.inference import without_dropout
from shortcut_probe.probes.arrays import binary_targets
from shortcut_probe.probes.entanglement import cdre, layer_metrics

DEEP_FRACTION = 1 / 3  # the reported values are means over this last share of the layers


class CdreCallback(TrainerCallback):
    """Measures the deep-layer CDRE of fixed probe texts at the start, every `every` steps, and at the end.

    `concept` and `shortcut` each give one of two values for each text. Each result goes to `history` and to
    the Trainer's log history. With `log=trainer.log`, it also reaches the console and whatever the Trainer
    reports to. Training itself is not changed.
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
            raise ValueError("every must be 1 or more: it is the number of steps between two measurements.")
        self._texts = list(texts)
        self._targets = binary_targets(concept, shortcut, len(self._texts))
        self._every = every
        self._tokenizer = tokenizer
        self._max_length = max_length
        self._batch_size = batch_size
        self._log = log
        self._last_step: int | None = None  # the step last measured or resumed from; None before training
        self.history: list[dict[str, float]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Measure the model before its first step. A resumed run instead takes up its earlier history."""
        if state.global_step == 0:
            self._measure(state, control, **kwargs)
            return
        earlier = self.history or [
            {name: value for name, value in entry.items() if name == "step" or name.startswith("cdre")}
            for entry in state.log_history
            if "cdre" in entry
        ]
        # The steps after the checkpoint will be taken, and measured, again.
        self.history[:] = [entry for entry in earlier if entry["step"] <= state.global_step]
        self._last_step = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Measure at every `every`-th step, and at the last step that is planned."""
        if state.global_step % self._every == 0 or state.global_step == state.max_steps:
            self._measure(state, control, **kwargs)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Measure the final weights of a run that is stopping, before the Trainer loads its best model."""
        if control.should_training_stop:
            self._measure_if_new(state, control, **kwargs)

    # Early stopping may be decided in the evaluation that follows `on_epoch_end`, so look again after it.
    on_evaluate = on_epoch_end
    on_save = on_epoch_end

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Measure the final weights, unless the Trainer has replaced them with those of its best model."""
        if not args.load_best_model_at_end:
            self._measure_if_new(state, control, **kwargs)

    def _measure_if_new(self, state: Any, control: Any, **kwargs: Any) -> None:
        """Measure the model if training has begun and the current step has not been measured."""
        if self._last_step not in (None, state.global_step):
            self._measure(state, control, **kwargs)

    def _measure(self, state: Any, control: Any, model: Any, processing_class: Any = None, **_: Any) -> None:
        """Fit the probes on every layer, and record the means over the deep layers for the current step."""
        tokenizer = self._tokenizer or processing_class
        if tokenizer is None:
            raise ValueError(
                "CdreCallback needs a tokenizer. Pass one to it as `tokenizer`, or to the Trainer as "
                "`processing_class`."
            )
        layers = [cdre(states, *self._targets) for states in self._mean_states(model, tokenizer)]
        entry = {
            name if name == "cdre" else f"cdre_{name}": value
            for layer, name, value in layer_metrics(layers, DEEP_FRACTION)
            if layer is None  # the mean of the deep layers
        }
        self._last_step = state.global_step
        self.history.append({"step": state.global_step} | entry)
        if self._log:
            should_log = control.should_log  # Trainer.log clears this flag, which would lose this step's loss
            self._log(entry)
            control.should_log = should_log
        else:
            state.log_history.append(dict(self.history[-1]))

    @torch.no_grad()
    def _mean_states(self, model: Any, tokenizer: Any) -> np.ndarray:
        """Return the probe texts' hidden states, averaged over their tokens, as [layers, texts, features].

        This uses plain forward passes, because the user's model may be wrapped, or have any head.
        """
        # A call leaves its truncation and padding in the tokenizer, and the Trainer would save those.
        tokenizer = deepcopy(tokenizer)
        device = next(model.parameters()).device
        batch_means = []
        for start in range(0, len(self._texts), self._batch_size):
            batch = tokenizer(
                self._texts[start : start + self._batch_size],
                padding=True,
                padding_side="right",
                truncation=True,
                max_length=self._max_length,
                return_tensors="pt",
            ).to(device)
            mask = batch["attention_mask"][..., None]
            with without_dropout(model):
                layers = _hidden_states(model, batch)
            layers = [_without_virtual_tokens(layer, mask.shape[1], model) for layer in layers]
            means = [(layer.float() * mask).sum(1) / mask.sum(1) for layer in layers]
            batch_means.append(torch.stack(means).cpu())
        return torch.cat(batch_means, dim=1).numpy()


def _without_virtual_tokens(layer: torch.Tensor, tokens: int, model: Any) -> torch.Tensor:
    """Cut a layer [texts, positions, features] to the text's `tokens`. Prompt tuning puts others in front."""
    if layer.shape[1] == tokens:
        return layer
    if layer.shape[1] > tokens and any(hasattr(module, "prompt_encoder") for module in model.modules()):
        return layer[:, -tokens:]
    raise ValueError(
        f"CdreCallback gave {type(model).__name__} {tokens} tokens, but got states for {layer.shape[1]}, and "
        "cannot tell which are the text's. Return `hidden_states` for the text's own tokens."
    )


def _hidden_states(model: Any, batch: Any) -> Sequence[torch.Tensor]:
    """Run a user's model, and return each layer's states. For an encoder-decoder, return the encoder's.

    The model may be any torch module, so it is passed only the arguments that its `forward` accepts.
    """
    uncompiled = getattr(model, "_orig_mod", model)  # torch.compile's wrapper hides the real signature
    parameters = signature(unwrap(type(uncompiled).forward)).parameters
    inputs = {**batch, "output_hidden_states": True}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        inputs = {name: value for name, value in inputs.items() if name in parameters}
    try:
        output = model(**inputs)
    except TypeError:  # a wrapper that hands its arguments on may add this one itself
        inputs.pop("output_hidden_states", None)
        output = model(**inputs)
    for name in ("hidden_states", "encoder_hidden_states"):
        layers = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if isinstance(layers, list | tuple):
            return layers
    raise ValueError(
        f"CdreCallback needs the states of each layer, but {type(model).__name__} returns none. Return a "
        "dict whose `hidden_states` has a [texts, tokens, features] tensor for the embeddings and each layer."
    )
