"""Running a transformers model exactly as it runs on one text alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from shortcut_probe.models.fast.cpu_kernels import IS_AMD, OneDnnLinear

TOKENS_PER_PASS = {"cpu": 1024, "cuda": 16384}


def unpadded_batches(
    model: Any, encoded: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[list[int], dict[str, Any]]]:
    """Row numbers and inputs. Texts of one length need no padding, so its side and id cannot matter."""
    end, groups = getattr(model.config, "eos_token_id", None), defaultdict(list)
    for row, ids in enumerate(encoded["input_ids"]):
        groups[len(ids), list(ids).count(end)].append(row)  # BART wants as many end tokens in each
    for (length, _), rows in groups.items():
        size = max(1, TOKENS_PER_PASS.get(model.device.type, 1024) // length)
        for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
            yield (
                batch,
                {k: torch.tensor([v[row] for row in batch], device=model.device) for k, v in encoded.items()},
            )


@contextmanager
def without_dropout(model: Any) -> Iterator[None]:
    """Not by `model.eval()`, on which a model that the user loaded fetches kernels from the hub."""
    modes = {module: module.training for module in model.modules()}
    try:
        for module in modes:
            module.training = False
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def inferring(model: Any) -> Iterator[None]:
    """Without dropout or gradients. The model is left as it was found."""
    config = model.config.get_text_config()
    pad_id = getattr(config, "pad_token_id", None)
    # A decoder with no pad id takes one text at a time, and pools its last token. With -1 it does too.
    config.pad_token_id = -1 if pad_id is None else pad_id
    try:
        faster = OneDnnLinear() if model.device.type == "cpu" and IS_AMD else nullcontext()
        with torch.no_grad(), without_dropout(model), faster:
            yield
    finally:
        config.pad_token_id = pad_id
