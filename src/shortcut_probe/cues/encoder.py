"""Sentence vectors, from a small public encoder."""

from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from shortcut_probe.cues.embeddings import encoder_folder
from shortcut_probe.progress import progress_bar

if TYPE_CHECKING:
    import torch

FEATURES, MAX_TOKENS, BATCH_TOKENS, STEP = 384, 96, 2048, 8
MAX_CHARACTERS, MAX_KEPT = 10 * MAX_TOKENS, 50_000


class SentenceEncoder:
    def __init__(self, repository: str) -> None:
        from transformers import BertModel  # slow to import
        from transformers.utils import logging

        from shortcut_probe.models.hardware import detect_hardware

        folder, self._hardware = encoder_folder(repository), detect_hardware()
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        has_bars = logging.is_progress_bar_enabled()  # which users would take for their own model's
        logging.disable_progress_bar()
        # On a GPU, transformers would else fetch kernels from the hub.
        model: torch.nn.Module = BertModel.from_pretrained(
            folder, dtype=self._hardware.dtype, use_kernels=False
        )
        if has_bars:
            logging.enable_progress_bar()
        self._model, self._known = model.to(self._hardware.device), dict[str, np.ndarray]()

    def vectors(self, texts: pl.Series) -> np.ndarray:
        """[texts, features], each of length 1."""
        starts = texts.str.head(MAX_CHARACTERS).to_list()
        if len(self._known) > MAX_KEPT:
            self._known = {}
        if new := [text for text in dict.fromkeys(starts) if text not in self._known]:
            self._encode(new)
        return np.array([self._known[text] for text in starts], np.float32).reshape(-1, FEATURES)

    def _encode(self, texts: list[str]) -> None:
        """A text is always padded to the same width, so its vector does not depend on its batch."""
        ids = dict(zip(texts, (row.ids for row in self._tokenizer.encode_batch(texts)), strict=True))
        widths = {text: -(-len(row) // STEP) * STEP for text, row in ids.items()}
        with progress_bar("Reading for topics", len(texts), "text", hidden=len(texts) < 500) as bar:
            for width, group in groupby(sorted(texts, key=widths.__getitem__), widths.__getitem__):
                alike, size = list(group), BATCH_TOKENS // width
                for batch in (alike[start : start + size] for start in range(0, len(alike), size)):
                    padded = np.array([ids[text] + [-1] * (width - len(ids[text])) for text in batch])
                    self._known |= zip(batch, self._pooled(padded), strict=True)
                    bar.update(len(batch))

    def _pooled(self, padded: np.ndarray) -> np.ndarray:
        import torch

        ids = self._hardware.tensor(padded)
        with torch.inference_mode():
            states = self._model(ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state
            sums = (states.float() * (ids >= 0)[..., None]).sum(1)
            return np.asarray(torch.nn.functional.normalize(sums).cpu())


load_encoder = cache(SentenceEncoder)
