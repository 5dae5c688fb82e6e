"""Getting things from the Hugging Face hub, and saying why when it refuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, errors, is_offline_mode, snapshot_download, try_to_load_from_cache

from shortcut_probe.errors import UserError, first_line, lack_of_space

LOG_IN = "run `hf auth login` (or set HF_TOKEN)"


def download_model(repository: str, revision: str) -> Path:
    """Put a model's files in the hub's cache. The name of their folder is the commit."""

    def download(*patterns: str) -> Path:
        return Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*"
            )
        )

    with _explained("model", repository, revision, "name the folder of a downloaded copy in `models`"):
        folder = download("*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.jinja", "*.safetensors")
        if not any(folder.glob("*.safetensors")):
            folder = download("pytorch_model*.bin", "adapter_model.bin")
    if not any((folder / name).is_file() for name in ("config.json", "adapter_config.json")):
        raise UserError(f"The model {repository} has no config.json. Choose a transformers model.")
    return folder


def cached_model(repository: str, commit: str) -> Path | None:
    config = try_to_load_from_cache(repository, "config.json", revision=commit)
    return Path(config).parent if isinstance(config, str) else None


def dataset_commit(repository: str, revision: str) -> str | None:
    """None in offline mode, in which `datasets` reads the copy that it has."""
    if is_offline_mode():
        return None
    with _explained(
        "data set",
        repository,
        revision,
        "set HF_HUB_OFFLINE=1 to use a downloaded copy, or data_dir to a folder of Parquet files",
    ):
        return str(HfApi().dataset_info(repository, revision=revision).sha)


@contextmanager
def _explained(kind: str, repository: str, revision: str, offline_fix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A refusal can arrive wrapped in "not in the local cache".
        cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
        subject = f"The {kind} {repository}"
        page = f"https://huggingface.co/{'' if kind == 'model' else 'datasets/'}{repository}"
        if full := lack_of_space(error):
            message = (
                f"{subject} could not be saved ({full}). Free some space, or set HF_HOME to another disk."
            )
        elif isinstance(cause, errors.GatedRepoError):
            message = f"{subject} is gated. Accept its licence at {page}, then {LOG_IN}."
        elif isinstance(cause, errors.RevisionNotFoundError):
            message = f"{subject} has no revision '{revision}'. Use a branch, tag or commit from {page}."
        elif isinstance(cause, errors.RepositoryNotFoundError):
            message = (
                f"{subject} is not on the hub, nor a folder here. Check the id; if it is private, {LOG_IN}."
            )
        elif isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (401, 403):
            message = (
                f"{subject} was refused by the hub (HTTP {cause.response.status_code}). Check the id. If it "
                f"is gated, accept its licence at {page}, then {LOG_IN}. Or {offline_fix}."
            )
        else:
            message = (
                f"{subject} could not be downloaded ({first_line(cause)}). Without internet, {offline_fix}."
            )
        raise UserError(message) from error
