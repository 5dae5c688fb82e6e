"""Word vectors and sentence vectors, from one of two small public encoders.

Word vectors serve to judge whether a word's meaning explains its link to a label. They are the encoder's
input embeddings, and need no torch. Sentence vectors serve to find topics. They run the whole encoder, so
torch and transformers are imported only when the first one is asked for.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import safe_open
from scipy import sparse
from tokenizers import Tokenizer

from shortcut_probe.cues.text.tokens import display_form
from shortcut_probe.errors import UserError, first_line
from shortcut_probe.progress import progress_bar

if TYPE_CHECKING:
    import torch

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Verdicts depend on the vectors, so the revisions are pinned. A saved topic names its encoder by its position
# here, so the order must not change.
REVISIONS = {
    ENGLISH: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
FILES = ("config.json", "tokenizer.json", "model.safetensors")
FEATURES = 384  # the length of a vector, in both encoders

MAX_TOKENS = 96  # the sentence encoder reads only this much of a text
MAX_CHARACTERS = 10 * MAX_TOKENS  # texts are cut here first, so that long ones are not tokenised in vain
BATCH_TOKENS = 2048
MAX_REMEMBERED = 50_000  # beyond this many texts, the encoder forgets the vectors that it has computed
MIN_TEXTS_FOR_PROGRESS_BAR = 500


class NoWordVectors(UserError):
    """The encoder's files are not in the Hugging Face cache, and could not be downloaded."""


def encoder_for(commonest_words: Sequence[str]) -> str:
    """Return the repository of the encoder that suits some texts, given their words, commonest first.

    Texts count as English if 8 of their 100 commonest words are English stop words of three letters or more.
    For a vocabulary of under 80 words, a tenth of it is enough.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # slow to import

    stop_words = [word for word in commonest_words[:100] if len(word) > 2 and word in ENGLISH_STOP_WORDS]
    return ENGLISH if len(stop_words) >= min(8, len(commonest_words) / 10) else MULTILINGUAL


def _encoder_folder(repository: str) -> Path:
    """Return the local folder of an encoder's files, which are downloaded if need be."""
    try:
        return Path(os.path.commonpath([_file(repository, name) for name in FILES]))
    except Exception as error:  # each network library has errors of its own
        raise NoWordVectors(
            f"The word vectors that are needed to judge words could not be downloaded ({first_line(error)}). "
            f"On a machine with internet, run `hf download {repository} {' '.join(FILES)} --revision "
            f"{REVISIONS[repository]}`. If that is another machine, copy its cache (HF_HOME) to this one."
        ) from None


def _file(repository: str, name: str) -> str:
    """Return the local path of one of an encoder's files. The network is used only if it is not cached."""
    revision = REVISIONS[repository]
    cached = try_to_load_from_cache(repository, name, revision=revision)
    if isinstance(cached, str):
        return cached
    return str(hf_hub_download(repository, name, revision=revision))


def _load_tokenizer(folder: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


@dataclass(frozen=True)
class Embeddings:
    """An encoder's input embeddings, which give a vector for any word."""

    tokenizer: Tokenizer
    table: np.ndarray  # [word pieces, features]

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        """Return [words, features]: the mean of the embeddings of each word's pieces."""
        spellings = [display_form(word) for word in words]
        pieces = [row.ids for row in self.tokenizer.encode_batch(spellings, add_special_tokens=False)]
        counts = np.array([len(ids) for ids in pieces])
        # One sparse product takes all the means. A word's row holds 1 / count at each of its pieces.
        weights = np.repeat(1 / counts.clip(1), counts).astype(np.float32)
        columns = np.concatenate(pieces).astype(int)
        row_starts = np.r_[0, counts.cumsum()]
        return sparse.csr_array((weights, columns, row_starts), (len(words), len(self.table))) @ self.table


@cache
def load_embeddings(repository: str) -> Embeddings:
    """Read an encoder's input embeddings, without loading the rest of its weights."""
    folder = _encoder_folder(repository)
    with safe_open(folder / "model.safetensors", "np") as file:
        return Embeddings(_load_tokenizer(folder), file.get_tensor("embeddings.word_embeddings.weight"))


def embeddings_for(commonest_words: Sequence[str]) -> Embeddings:
    """Return the word vectors that suit the language of texts with these words."""
    return load_embeddings(encoder_for(commonest_words))


class SentenceEncoder:
    """Turns texts into sentence vectors, and remembers them, since many cues ask about the same texts."""

    def __init__(self, repository: str) -> None:
        from transformers import BertModel  # slow to import
        from transformers.utils import logging

        from shortcut_probe.models.hardware import detect_hardware

        folder = _encoder_folder(repository)
        self._hardware = detect_hardware()
        self._tokenizer = _load_tokenizer(folder)
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._remembered: dict[str, np.ndarray] = {}

        # Users would take a bar for loading weights to be about their own model.
        had_progress_bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        # Without use_kernels=False, transformers would fetch kernels from the hub on a GPU.
        model: torch.nn.Module = BertModel.from_pretrained(
            folder, dtype=self._hardware.dtype, use_kernels=False
        )
        if had_progress_bars:
            logging.enable_progress_bar()
        self._model = model.to(self._hardware.device)

    def vectors(self, texts: pl.Series) -> np.ndarray:
        """Return [texts, features]: a vector of length 1 for the start of each text."""
        starts = texts.str.head(MAX_CHARACTERS).to_list()
        if len(self._remembered) > MAX_REMEMBERED:
            self._remembered = {}
        unseen = [text for text in dict.fromkeys(starts) if text not in self._remembered]
        if unseen:
            self._encode(unseen)
        return np.array([self._remembered[text] for text in starts], np.float32).reshape(-1, FEATURES)

    def _encode(self, texts: list[str]) -> None:
        """Compute and remember the vectors of these distinct texts.

        The texts of a batch have one length, so no time goes on padding, and no vector depends on its batch.
        """
        encodings = self._tokenizer.encode_batch(texts)
        ids = {text: encoding.ids for text, encoding in zip(texts, encodings, strict=True)}
        texts_by_length = defaultdict(list)
        for text in texts:
            texts_by_length[len(ids[text])].append(text)

        is_quick = len(texts) < MIN_TEXTS_FOR_PROGRESS_BAR
        with progress_bar("Reading for topics", len(texts), "text", hidden=is_quick) as bar:
            for length, same_length in sorted(texts_by_length.items()):
                batch_size = BATCH_TOKENS // length
                for start in range(0, len(same_length), batch_size):
                    batch = same_length[start : start + batch_size]
                    vectors = self._mean_pooled(np.array([ids[text] for text in batch]))
                    self._remembered.update(zip(batch, vectors, strict=True))
                    bar.update(len(batch))

    def _mean_pooled(self, ids: np.ndarray) -> np.ndarray:
        """Return the mean of each text's last hidden states, scaled to length 1, for ids [texts, tokens]."""
        import torch

        with torch.inference_mode():
            states = self._model(self._hardware.tensor(ids)).last_hidden_state
            return np.asarray(torch.nn.functional.normalize(states.float().sum(1)).cpu())


load_encoder = cache(SentenceEncoder)  # one encoder for each repository, shared by the whole process
