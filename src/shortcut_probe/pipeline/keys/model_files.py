"""The files of a folder that transformers reads for a classifier and its tokenizer."""

from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from shortcut_probe.files import read_json

# A test holds this to the names that transformers' tokenizers declare.
TOKENIZER_FILES = (
    *(
        "tokenizer.json",
        "tokenizer.*.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "tekken.json",
    ),
    *(
        "added_tokens.json",
        "vocab.txt",
        "vocab.json",
        "vocab-*.json",
        "*_vocab.json",
        "merges.txt",
        "dict.txt",
    ),
    *("bpe.codes", "*.model", "*.spm", "*.tokenizer", "byte_maps.json", "emoji.json", "normalizer.json"),
    *("word_pronunciation.json", "word_shape.json"),
)
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
# transformers takes the first that there is.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def loaded_files(folder: Path) -> list[str]:
    names = {path.name for path in folder.iterdir() if path.is_file()}
    weights = [name for name in WEIGHTS if name in names][:1]
    with suppress(OSError, ValueError, KeyError, TypeError):
        weights = [read_json(folder / "config.json")["transformers_weights"]]
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
        if weights[0].endswith(".index.json"):
            weights += read_json(folder / weights[0])["weight_map"].values()
    adapter = ADAPTER_FILES if ADAPTER_FILES[0] in names else ()
    return sorted(
        name for name in names if name in ("config.json", *weights, *adapter) or is_tokenizer_file(name)
    )


def is_tokenizer_file(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in TOKENIZER_FILES)
