"""Word vectors, from the input embeddings of a small public encoder. This needs no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import safe_open
from scipy import sparse
from tokenizers import Tokenizer

from shortcut_probe.cues.tokens import written
from shortcut_probe.errors import UserError, first_line

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Verdicts depend on the vectors, so they must be the same everywhere. Saved topics rely on this order.
REVISIONS = {
    ENGLISH: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
FILES = ("config.json", "tokenizer.json", "model.safetensors")


class NoWordVectors(UserError):
    pass


@dataclass(frozen=True)
class Embeddings:
    tokenizer: Tokenizer
    table: np.ndarray  # [pieces, features]

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        """[words, features]: the mean of each word's pieces."""
        ids = [
            row.ids for row in self.tokenizer.encode_batch([*map(written, words)], add_special_tokens=False)
        ]
        sizes = np.array([len(row) for row in ids])
        means = (
            np.repeat(1 / sizes.clip(1), sizes).astype(np.float32),
            np.concatenate(ids).astype(int),
            np.r_[0, sizes.cumsum()],
        )
        return sparse.csr_array(means, (len(words), len(self.table))) @ self.table


def encoder_folder(repository: str) -> Path:
    try:
        return Path(os.path.commonpath([_file(repository, name) for name in FILES]))
    except Exception as error:  # each network library has errors of its own
        raise NoWordVectors(
            f"The word vectors by which words are judged could not be downloaded ({first_line(error)}). "
            f"With internet, run `hf download {repository} {' '.join(FILES)} --revision "
            f"{REVISIONS[repository]}`. For another machine, then copy the Hugging Face cache (HF_HOME)."
        ) from None


@cache
def load_embeddings(repository: str) -> Embeddings:
    folder = encoder_folder(repository)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    with safe_open(folder / "model.safetensors", "np") as file:
        table = file.get_tensor("embeddings.word_embeddings.weight")
    return Embeddings(tokenizer, table)


def encoder_for(commonest_words: Sequence[str]) -> str:
    """English texts are those whose commonest words include some of English's."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    known = [word for word in commonest_words[:100] if len(word) > 2 and word in ENGLISH_STOP_WORDS]
    return ENGLISH if len(known) >= min(8, len(commonest_words) / 10) else MULTILINGUAL


def embeddings_for(commonest_words: Sequence[str]) -> Embeddings:
    return load_embeddings(encoder_for(commonest_words))


def _file(repository: str, name: str) -> str:
    cached = try_to_load_from_cache(repository, name, revision=REVISIONS[repository])
    return (
        cached
        if isinstance(cached, str)
        else str(hf_hub_download(repository, name, revision=REVISIONS[repository]))
    )
