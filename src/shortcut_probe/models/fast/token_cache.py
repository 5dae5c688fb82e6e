"""Token ids on disk, so that a study's runs and snapshots that share some rows tokenize them once."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from shortcut_probe.files import atomic
from shortcut_probe.models.tokenizing import Texts, Tokenizing, Tokens
from shortcut_probe.version import __version__


@dataclass(frozen=True)
class TokenCache:
    """Stands in for a `Tokenizing`, and keeps the tokens of each list of rows in one file.

    A file is named by a hash of everything that went into it. So it is never stale, and it can be deleted at
    any time. A file that cannot be read is made again.
    """

    tokenize: Tokenizing
    tokenizer_identity: Any  # values that JSON can hold, and that differ for another tokenizer
    folder: Path

    def __call__(self, rows: Sequence[Texts]) -> list[Tokens]:
        path = self.folder / f"{self._key(rows)}.safetensors"
        with suppress(OSError, SafetensorError):
            return _from_arrays(load_file(path))
        tokens = self.tokenize(rows)
        with atomic(path) as partial:
            save_file(_to_arrays(tokens), partial)
        return tokens

    def _key(self, rows: Sequence[Texts]) -> str:
        """Return a hash of the rows, the tokenizer, its settings and the versions of the code."""
        settings = [self.tokenize.max_length, self.tokenize.pair_template]
        versions = [__version__, version("transformers"), version("tokenizers")]
        content = json.dumps([self.tokenizer_identity, settings, versions, rows])
        return hashlib.sha256(content.encode()).hexdigest()[:32]


def _to_arrays(tokens: Sequence[Tokens]) -> dict[str, np.ndarray]:
    """Return all the examples' `ids` and any `types` end to end, with the `ends` of the examples in them."""
    arrays = {
        "ends": np.cumsum([len(example) for example in tokens]),
        "ids": np.concatenate([example.ids for example in tokens]).astype(np.int32),
    }
    types = [example.types for example in tokens if example.types is not None]
    if types:
        arrays["types"] = np.concatenate(types).astype(np.int8)
    return arrays


def _from_arrays(arrays: dict[str, np.ndarray]) -> list[Tokens]:
    """Return the examples whose tokens `_to_arrays` put end to end."""
    cuts = arrays["ends"][:-1]
    fields = [np.split(arrays[name].astype(np.int64), cuts) for name in ("ids", "types") if name in arrays]
    return [Tokens(*example) for example in zip(*fields, strict=True)]
