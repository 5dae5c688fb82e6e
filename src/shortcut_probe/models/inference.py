"""Running a transformers model on many texts, with the results that it gives on each text alone.

An audit must score the model that the user deploys. So it uses these plain batches, which need no padding
and no mask of ours, and not the packed batches of fast/, which are for training.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from shortcut_probe.models.fast.cpu_kernels import ONEDNN_IS_FASTER, OneDnnLinear
from shortcut_probe.models.tokenizing import in_chunks

TOKENS_PER_PASS_ON_CUDA = 16384
TOKENS_PER_PASS = 1024  # on any other device


def unpadded_batches(
    model: Any, encoded: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[list[int], dict[str, Any]]]:
    """Yield the row numbers and the input tensors of each batch of a tokenizer's unpadded output.

    A batch holds only texts of one length. They need no padding, so its side and its id cannot matter.
    """
    end_id = getattr(model.config, "eos_token_id", None)
    groups = defaultdict(list)
    for row, ids in enumerate(encoded["input_ids"]):
        groups[len(ids), list(ids).count(end_id)].append(row)  # BART wants as many end tokens in each row
    budget = TOKENS_PER_PASS_ON_CUDA if model.device.type == "cuda" else TOKENS_PER_PASS
    for (length, _), group in groups.items():
        for rows in in_chunks(group, max(1, budget // length)):
            inputs = {
                name: torch.tensor([column[row] for row in rows], device=model.device)
                for name, column in encoded.items()
            }
            yield rows, inputs


@contextmanager
def without_dropout(model: Any) -> Iterator[None]:
    """Put every module into evaluation mode, and afterwards back into the mode that it had.

    `model.eval()` is avoided, because it makes a model that the user loaded fetch kernels from the hub.
    """
    modes = {module: module.training for module in model.modules()}
    try:
        for module in modes:
            module.training = False
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def inference_mode(model: Any) -> Iterator[None]:
    """Run the model without dropout or gradients. It may be the user's own, so it is left as it was found."""
    config = model.config.get_text_config()
    pad_id = getattr(config, "pad_token_id", None)
    # A decoder with no pad id refuses a batch, and classifies a lone text by its last token. With the id -1,
    # which no token has, it takes a batch and still reads each last token.
    config.pad_token_id = -1 if pad_id is None else pad_id
    try:
        kernels = OneDnnLinear() if model.device.type == "cpu" and ONEDNN_IS_FASTER else nullcontext()
        with torch.no_grad(), without_dropout(model), kernels:
            yield
    finally:
        config.pad_token_id = pad_id
