"""Token ids on disk, so that all the runs and snapshots that share some rows tokenise them once."""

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

from shortcut_probe import __version__
from shortcut_probe.files import atomic
from shortcut_probe.models.tokenizing import Texts, Tokenizing, Tokens


@dataclass(frozen=True)
class TokenCache:
    """A file is named by everything that went into it, so any of them can be deleted at any time."""

    tokenize: Tokenizing
    tokenizer_identity: Any
    folder: Path

    def __call__(self, rows: Sequence[Texts]) -> list[Tokens]:
        path = self.folder / f"{self._key(rows)}.safetensors"
        with suppress(OSError, SafetensorError):
            return _unpack(load_file(path))
        tokens = self.tokenize(rows)
        with atomic(path) as partial:
            save_file(_pack(tokens), partial)
        return tokens

    def _key(self, rows: Sequence[Texts]) -> str:
        settings = [self.tokenize.max_length, self.tokenize.pair_template]
        packages = [__version__, version("transformers"), version("tokenizers")]
        content = json.dumps([self.tokenizer_identity, settings, packages, rows])
        return hashlib.sha256(content.encode()).hexdigest()[:32]


def _pack(tokens: Sequence[Tokens]) -> dict[str, np.ndarray]:
    arrays = {
        "ends": np.cumsum([len(example) for example in tokens]),
        "ids": np.concatenate([example.ids for example in tokens]).astype(np.int32),
    }
    if types := [example.types for example in tokens if example.types is not None]:
        arrays["types"] = np.concatenate(types).astype(np.int8)
    return arrays


def _unpack(arrays: dict[str, np.ndarray]) -> list[Tokens]:
    columns = [
        np.split(arrays[name].astype(np.int64), arrays["ends"][:-1])
        for name in ("ids", "types")
        if name in arrays
    ]
    return [Tokens(*example) for example in zip(*columns, strict=True)]
