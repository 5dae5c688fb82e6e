"""What identifies a model or a data source in a key, and where to get it.

A hub model or built-in source is identified by its declared id and revision, and all else by its content.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortcut_probe.data.sources import OWN_SOURCE, SOURCES
from shortcut_probe.errors import UserError, about
from shortcut_probe.files import files_in, read_json
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.hub_ids import is_data_set_id
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.config.study import Model, Study
from shortcut_probe.pipeline.job import Job, require_same
from shortcut_probe.pipeline.keys.identities import Identities, content_hash
from shortcut_probe.pipeline.registry import OWN_SHORTCUT
from shortcut_probe.pipeline.settings import wanted_splits

if TYPE_CHECKING:
    import polars as pl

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


MEMO = "fingerprints.json"
# Given a source's rows, the task's labels and a `dataset` job's settings, it returns that job's table.
DrawSets = Callable[["pl.DataFrame", list[str], dict[str, Any]], "pl.DataFrame"]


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


@dataclass(frozen=True)
class Origin:
    name: str
    identity: dict[str, Any]
    location: dict[str, Any] = field(default_factory=dict)


def model_origin(model: Model, fingerprints: Fingerprints, identities: Identities) -> Origin:
    folder = Path(model.id).expanduser()
    if (folder / "config.json").is_file():
        content = identities.content(
            f"models.{model.id}", lambda: content_hash(_model_files(folder, fingerprints))
        )
        files = {} if content in identities.known else _model_files(folder, fingerprints)
        identity = identities.of(
            content, {"files": files}, lambda jobs: jobs.model(folder, files, is_tokenizer_file)
        )
        return Origin("local", identity, {"folder": str(folder), "content": content})
    if any(folder.glob("checkpoint-*")):
        raise UserError(
            f"models: {folder} holds the checkpoints of a training. Name one of them, or in an entanglement "
            f"study follow them all with {{id: {model.id}, finetuned: true}}."
        )
    if folder.exists():
        raise UserError(
            f"models: {folder} is not a model folder: it holds no config.json. "
            "Name the folder that save_pretrained wrote."
        )
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model.id):
        raise UserError(
            f"models: there is no folder '{model.id}', and it is not a hub id such as "
            "distilbert/distilgpt2. A relative path starts from the folder in which snakemake runs."
        )
    return Origin(folder.name, {"id": model.id, "revision": model.revision})


def random_origin(model: Model) -> Origin:
    if model.id not in SHAPES:
        raise UserError(
            f"random_weights: the shape of {model.id} is not known. Leave that key out, or choose from: "
            f"{', '.join(SHAPES)}."
        )
    return Origin(f"random-{Path(model.id).name}", {"id": model.id, "random": True})


def data_origin(name: str, splits: Sequence[str] | None, study: Study, fingerprints: Fingerprints) -> Origin:
    """Without `splits`, those of the entanglement study: train, and whichever evaluation splits exist."""
    source = SOURCES[name]
    identity: dict[str, Any] = {"source": name, "version": source.version}
    if splits:
        identity["splits"] = list(splits)
    if source.hub is None:
        return Origin(name, identity)
    if study.data_dir is not None and not _holds_only_others(study.data_dir, name):
        paths = _split_files(name, *wanted_splits(name, splits), study.data_dir)
        files = {split: fingerprints.of(path) for split, path in paths.items()}
        return Origin(name, identity | {"files": files}, {"paths": {s: str(p) for s, p in paths.items()}})
    repository = study.hub.get(name, source.hub)
    clone = Path(repository.id).expanduser()
    if clone.is_dir():
        return Origin(name, identity | {"files": _clone_files(clone, fingerprints)}, {"clone": str(clone)})
    return Origin(name, identity | {"id": repository.id, "revision": repository.revision})


def own_origin(name: str, source: OwnSource, identities: Identities, section: str = "sources") -> Origin:
    for split, path in source.paths.items():
        key = f".{split}" if section == "sources" else ""
        if not (is_data_set_id(path) or Path(path).expanduser().exists()):
            raise UserError(
                f"{section}.{name}{key}: there is no file '{path}'. A relative path starts from the folder "
                "in which snakemake runs."
            )
    from shortcut_probe.pipeline.keys.own_content import has_rows, source_content  # brings polars in

    content = identities.content(f"{section}.{name} {source}", lambda: source_content(name, source))
    new = {"source": name, "version": OWN_SOURCE.version, "rows": content}
    identity = identities.of(content, new, lambda jobs: jobs.source(partial(has_rows, content)))
    return Origin(
        identity["source"], identity, {"own": source.paths, "source": source.model_dump(), "content": content}
    )


def own_cue(name: str, cue: OwnShortcut, source: Job, identities: Identities, draw_sets: DrawSets) -> Origin:
    from shortcut_probe.pipeline.keys.own_content import function_content, gives_same_sets

    values = None
    if cue.functions:
        with about(f"cues.{name}"):
            values = identities.content(f"cues.{name} on {source.key}", lambda: function_content(cue, source))
    content = content_hash([source.key, OWN_SHORTCUT.version, cue.without_function(), values])
    new = {"name": name, "version": OWN_SHORTCUT.version, "options": cue.model_dump(), "code": values}
    is_same = partial(gives_same_sets, cue, source, draw_sets)
    identity = identities.of(content, new, lambda jobs: jobs.cue(source.key, is_same))
    return Origin(identity["name"], identity, {"cue": cue.model_dump(), "cue_content": values})


def require_unchanged(job: Job) -> None:
    """A job's key was made from its local files as they were when the study started."""
    context, fingerprints = job.context, Fingerprints(Path(job.folder).parents[1] / MEMO)
    if context.model_folder and context.content:
        now = content_hash(_model_files(Path(context.model_folder), fingerprints))
        require_same(context.model_folder, context.content, now)
    if context.clone:
        require_same(context.clone, job.settings["files"], _clone_files(Path(context.clone), fingerprints))
    for split, path in (context.paths or {}).items():
        require_same(path, job.settings["files"][split], fingerprints.of(Path(path).expanduser()))


def _model_files(folder: Path, fingerprints: Fingerprints) -> dict[str, str]:
    return {name: fingerprints.of(folder / name) for name in loaded_files(folder)}


def _clone_files(clone: Path, fingerprints: Fingerprints) -> dict[str, str]:
    content = [path for path in files_in(clone) if path.suffix == ".parquet" or path == clone / "README.md"]
    return {str(path.relative_to(clone)): fingerprints.of(path) for path in content}


def _holds_only_others(data_dir: Path, name: str) -> bool:
    """A folder that holds no source at all is a mistake, and is reported as one."""
    held = [source for source in SOURCES if (data_dir / source).is_dir()]
    return bool(held) and name not in held


def _split_files(name: str, required: list[str], optional: list[str], data_dir: Path) -> dict[str, Path]:
    hub = SOURCES[name].hub
    paths = {split: data_dir / name / f"{split}.parquet" for split in required + optional}
    for split, path in paths.items():
        if hub and not path.is_file() and (theirs := path.with_stem(hub.renamed.get(split, split))).is_file():
            paths[split] = theirs
    for split in required:
        if not paths[split].is_file():
            raise UserError(
                f"data_dir: {paths[split]} is missing, and this study needs that split of {name}. "
                "Correct the path, or leave data_dir out to download the data."
            )
    return {split: path for split, path in paths.items() if path.is_file()}
