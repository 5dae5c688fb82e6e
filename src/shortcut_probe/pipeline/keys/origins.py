"""Work out what identifies a model, a data set or a cue in a cache key, and where a job can find it.

A hub model or a built-in source is identified by its id and revision, so that planning needs no network. All
else is identified by its content, so that moving or renaming a file trains nothing again.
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
from shortcut_probe.errors import UserError, prefix_errors
from shortcut_probe.files import Fingerprints, files_in, is_data_set_id, read_json
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.config.study import Model, Study
from shortcut_probe.pipeline.job import Job, require_same
from shortcut_probe.pipeline.keys.identities import Identities, content_hash
from shortcut_probe.pipeline.registry import OWN_SHORTCUT
from shortcut_probe.pipeline.settings import wanted_splits

if TYPE_CHECKING:
    import polars as pl

# A test checks these patterns against the file names that transformers' tokenizers declare.
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer.*.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "tekken.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "vocab-*.json",
    "*_vocab.json",
    "merges.txt",
    "dict.txt",
    "bpe.codes",
    "*.model",
    "*.spm",
    "*.tokenizer",
    "byte_maps.json",
    "emoji.json",
    "normalizer.json",
    "word_pronunciation.json",
    "word_shape.json",
)
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
# transformers loads the first of these that exists.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
FINGERPRINTS_FILE = "fingerprints.json"  # in the cache: it remembers the hash of each local file
# Given a source's rows, the task's labels and a `dataset` job's settings, it returns that job's table.
DrawSets = Callable[["pl.DataFrame", list[str], dict[str, Any]], "pl.DataFrame"]


@dataclass(frozen=True)
class Origin:
    """What a job needs to know of a model, a source, a cue or a user's method."""

    name: str  # the readable start of the key
    identity: dict[str, Any]  # goes into the job's settings, and so into the key's hash
    location: dict[str, Any] = field(default_factory=dict)  # fields of the job's `Context`, such as paths


def is_tokenizer_file(name: str) -> bool:
    """Return whether any of transformers' tokenizers may read a file of this name."""
    return any(fnmatch(name, pattern) for pattern in TOKENIZER_FILES)


def model_origin(model: Model, fingerprints: Fingerprints, identities: Identities) -> Origin:
    """Identify a local model by the content of the files that are loaded, and a hub model by its id."""
    folder = Path(model.id).expanduser()
    if (folder / "config.json").is_file():
        content = identities.compute_once(f"models.{model.id}", _model_hash, folder, fingerprints)
        # A job on a cluster knows the identity from the saved config, and need not look at the files.
        files = {} if content in identities.known else _model_file_hashes(folder, fingerprints)
        identity = identities.look_up(
            content, {"files": files}, lambda old_jobs: old_jobs.model(folder, files, is_tokenizer_file)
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


def random_model_origin(model: Model) -> Origin:
    """Identify a model that gets random weights. Its shape must be built in, as nothing is downloaded."""
    if model.id not in SHAPES:
        raise UserError(
            f"random_weights: the shape of {model.id} is not known. Leave that key out, or choose from: "
            f"{', '.join(SHAPES)}."
        )
    return Origin(f"random-{Path(model.id).name}", {"id": model.id, "random": True})


def built_in_source_origin(
    name: str, splits: Sequence[str] | None, study: Study, fingerprints: Fingerprints
) -> Origin:
    """Identify a built-in data set, which is generated, or read from `data_dir`, a local clone or the hub.

    Without `splits`, it has those of the entanglement study: train, and whichever evaluation splits exist.
    """
    source = SOURCES[name]
    identity: dict[str, Any] = {"source": name, "version": source.version}
    if splits:
        identity["splits"] = list(splits)
    if source.hub is None:  # the package generates its rows
        return Origin(name, identity)
    if study.data_dir is not None and not _holds_only_other_sources(study.data_dir, name):
        paths = _split_files(name, splits, study.data_dir)
        identity["files"] = {split: fingerprints.of(path) for split, path in paths.items()}
        return Origin(name, identity, {"paths": {split: str(path) for split, path in paths.items()}})
    repository = study.hub.get(name, source.hub)
    clone = Path(repository.id).expanduser()
    if clone.is_dir():
        identity["files"] = _clone_file_hashes(clone, fingerprints)
        return Origin(name, identity, {"clone": str(clone)})
    return Origin(name, identity | {"id": repository.id, "revision": repository.revision})


def own_source_origin(
    name: str, source: OwnSource, identities: Identities, section: str = "sources"
) -> Origin:
    """Identify a user's data set by its rows. `section` is the config key under which it stands."""
    for split, path in source.paths.items():
        if not (is_data_set_id(path) or Path(path).expanduser().exists()):
            key = f"sources.{name}.{split}" if section == "sources" else f"{section}.{name}"
            raise UserError(
                f"{key}: there is no file '{path}'. A relative path starts from the folder in which "
                "snakemake runs."
            )
    from shortcut_probe.pipeline.keys.own_content import has_rows, source_hash  # imports polars

    content = identities.compute_once(f"{section}.{name} {source}", source_hash, name, source)
    new = {"source": name, "version": OWN_SOURCE.version, "rows": content}
    identity = identities.look_up(content, new, lambda old_jobs: old_jobs.source(partial(has_rows, content)))
    location = {"own": source.paths, "source": source.model_dump(), "content": content}
    return Origin(identity["source"], identity, location)


def own_cue_origin(
    name: str, cue: OwnShortcut, source: Job, identities: Identities, draw_sets: DrawSets
) -> Origin:
    """Identify a user's cue on the rows of one `fetch_data` job.

    A function counts by what it returns for those rows, and not by its name or its code. `draw_sets` serves
    to recognise the cue in the cache of an earlier release.
    """
    from shortcut_probe.pipeline.keys.own_content import cue_results_hash, gives_same_sets  # imports polars

    results = None
    if cue.functions:
        with prefix_errors(f"cues.{name}"):
            results = identities.compute_once(f"cues.{name} on {source.key}", cue_results_hash, cue, source)
    content = content_hash([source.key, OWN_SHORTCUT.version, cue.without_function(), results])
    new = {"name": name, "version": OWN_SHORTCUT.version, "options": cue.model_dump(), "code": results}
    is_same_cue = partial(gives_same_sets, cue, source, draw_sets)
    identity = identities.look_up(content, new, lambda old_jobs: old_jobs.cue(source.key, is_same_cue))
    return Origin(identity["name"], identity, {"cue": cue.model_dump(), "cue_content": results})


def require_unchanged(job: Job) -> None:
    """Raise a `UserError` if a local model or data file has changed since the job's key was made from it."""
    context = job.context
    fingerprints = Fingerprints(job.cache / FINGERPRINTS_FILE)
    if context.model_folder and context.content:
        current = _model_hash(Path(context.model_folder), fingerprints)
        require_same(context.model_folder, context.content, current)
    if context.clone:
        current_files = _clone_file_hashes(Path(context.clone), fingerprints)
        require_same(context.clone, job.settings["files"], current_files)
    for split, path in (context.paths or {}).items():
        require_same(path, job.settings["files"][split], fingerprints.of(Path(path).expanduser()))


def _model_hash(folder: Path, fingerprints: Fingerprints) -> str:
    return content_hash(_model_file_hashes(folder, fingerprints))


def _model_file_hashes(folder: Path, fingerprints: Fingerprints) -> dict[str, str]:
    """Hash each file that transformers would load from a model's folder. Notes and logs do not count."""
    names = {path.name for path in folder.iterdir() if path.is_file()}
    weights = [name for name in WEIGHT_FILES if name in names][:1]
    # A config may name another file of weights, and an index names the shards. If either file is broken,
    # the model's check reports that later.
    with suppress(OSError, ValueError, KeyError, TypeError):
        weights = [read_json(folder / "config.json")["transformers_weights"]]
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
        if weights[0].endswith(".index.json"):
            weights += read_json(folder / weights[0])["weight_map"].values()
    loaded = ["config.json", *weights]
    if "adapter_config.json" in names:
        loaded += ADAPTER_FILES
    return {
        name: fingerprints.of(folder / name)
        for name in sorted(names)
        if name in loaded or is_tokenizer_file(name)
    }


def _clone_file_hashes(clone: Path, fingerprints: Fingerprints) -> dict[str, str]:
    """Hash a data set repository's Parquet files, and its README, whose header lists the splits."""
    files = [path for path in files_in(clone) if path.suffix == ".parquet" or path == clone / "README.md"]
    return {str(path.relative_to(clone)): fingerprints.of(path) for path in files}


def _holds_only_other_sources(data_dir: Path, name: str) -> bool:
    """Return whether `data_dir` has folders for some sources but not for this one, which is then downloaded.

    A `data_dir` with no source at all is a mistake. It gives False, so that the missing file is reported.
    """
    held = [source for source in SOURCES if (data_dir / source).is_dir()]
    return bool(held) and name not in held


def _split_files(name: str, splits: Sequence[str] | None, data_dir: Path) -> dict[str, Path]:
    """Find the file of each of a source's splits in `data_dir`, under our name for the split or the hub's."""
    required, optional = wanted_splits(name, splits)
    hub = SOURCES[name].hub
    paths = {split: data_dir / name / f"{split}.parquet" for split in required + optional}
    for split, path in paths.items():
        if hub and not path.is_file():
            with_hub_name = path.with_stem(hub.renamed.get(split, split))
            if with_hub_name.is_file():
                paths[split] = with_hub_name
    for split in required:
        if not paths[split].is_file():
            raise UserError(
                f"data_dir: {paths[split]} is missing, and this study needs that split of {name}. "
                "Correct the path, or leave data_dir out to download the data."
            )
    return {split: path for split, path in paths.items() if path.is_file()}
