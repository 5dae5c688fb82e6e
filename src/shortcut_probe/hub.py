"""Fetch models and the versions of data sets from the Hugging Face hub, and explain why when that fails.

`huggingface_hub` is slow to import, so import this module only where the hub is really needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, errors, is_offline_mode, snapshot_download, try_to_load_from_cache

from shortcut_probe.errors import UserError, first_line, full_disk_reason

LOG_IN = "run `hf auth login` (or set HF_TOKEN)"
# The files of a model's config, its tokenizer and its weights.
MODEL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.jinja", "*.safetensors"]
PICKLED_WEIGHTS = ["pytorch_model*.bin", "adapter_model.bin"]


def download_model(repository: str, revision: str) -> Path:
    """Download a model into the hub's cache, and return its folder, whose name is the commit.

    Subfolders are left out, and pickled weights are fetched only if the model has no safetensors.
    """

    def download(patterns: list[str]) -> Path:
        folder = snapshot_download(
            repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
        )
        return Path(folder)

    offline_fix = "name the folder of a downloaded copy in `models`"
    with _explain_failures("model", repository, revision, offline_fix):
        folder = download(MODEL_FILES)
        if not any(folder.glob("*.safetensors")):
            folder = download(PICKLED_WEIGHTS)
    if not any((folder / name).is_file() for name in ("config.json", "adapter_config.json")):
        raise UserError(f"The model {repository} has no config.json. Choose a transformers model.")
    return folder


def cached_model(repository: str, commit: str) -> Path | None:
    """Return a model's folder in the hub's cache, or None if it is not there. This needs no network."""
    config = try_to_load_from_cache(repository, "config.json", revision=commit)
    return Path(config).parent if isinstance(config, str) else None


def dataset_commit(repository: str, revision: str) -> str | None:
    """Return the commit that a data set's branch or tag points at.

    In offline mode it is None, and `datasets` reads the copy that it has.
    """
    if is_offline_mode():
        return None
    offline_fix = "set HF_HUB_OFFLINE=1 to use a downloaded copy, or data_dir to a folder of Parquet files"
    with _explain_failures("data set", repository, revision, offline_fix):
        return str(HfApi().dataset_info(repository, revision=revision).sha)


@contextmanager
def _explain_failures(kind: str, repository: str, revision: str, offline_fix: str) -> Iterator[None]:
    """Turn any error of a request to the hub into a `UserError` with its cause and its fix.

    `kind` is "model" or "data set". `offline_fix` is a clause that says how to do without the hub.
    """
    try:
        yield
    except Exception as error:
        # A refusal can arrive wrapped in "not in the local cache".
        cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
        page = f"https://huggingface.co/{'' if kind == 'model' else 'datasets/'}{repository}"
        full_disk = full_disk_reason(error)
        if full_disk:
            problem = f"could not be saved ({full_disk}). Free some space, or set HF_HOME to another disk."
        elif isinstance(cause, errors.GatedRepoError):
            problem = f"is gated. Accept its licence at {page}, then {LOG_IN}."
        elif isinstance(cause, errors.RevisionNotFoundError):
            problem = f"has no revision '{revision}'. Use a branch, tag or commit from {page}."
        elif isinstance(cause, errors.RepositoryNotFoundError):
            problem = f"is not on the hub, nor a folder here. Check the id; if it is private, {LOG_IN}."
        elif isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (401, 403):
            problem = (
                f"was refused by the hub (HTTP {cause.response.status_code}). Check the id. If it is gated, "
                f"accept its licence at {page}, then {LOG_IN}. Or {offline_fix}."
            )
        else:
            problem = f"could not be downloaded ({first_line(cause)}). Without internet, {offline_fix}."
        raise UserError(f"The {kind} {repository} {problem}") from error
