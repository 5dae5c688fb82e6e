"""Attention masks that keep the examples of a packed row apart."""

import torch
from transformers import PreTrainedModel

from shortcut_probe.models.architecture import is_decoder, sliding_window


def packed_mask(
    model: PreTrainedModel, owners: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor | dict[str, torch.Tensor]:
    """owners: [rows, width]. Each mask is [rows, 1, width, width]."""
    slots = torch.arange(owners.shape[1], device=owners.device)
    distance = slots[:, None] - slots[None, :]
    allowed = owners[:, :, None] == owners[:, None, :]
    if is_decoder(model):
        allowed &= distance >= 0
    window = sliding_window(model)
    if window is None:
        return _additive(allowed, dtype)
    nearby = _additive(
        allowed & (distance < window if is_decoder(model) else distance.abs() <= window), dtype
    )
    if getattr(model.config.get_text_config(), "layer_types", None) is None:
        return nearby
    # Given one mask, a model with both kinds of layer would use it for both, and drop its window.
    return {"full_attention": _additive(allowed, dtype), "sliding_attention": nearby}


def _additive(allowed: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Eager attention adds the mask to its scores, so a boolean one would be silently wrong."""
    mask = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
    return mask.masked_fill_(~allowed, torch.finfo(dtype).min)[:, None]
