"""Write results to a folder without ever harming the user's own files in it.

The hash of each file that we write is recorded in `.shortcut-probe/files.json`. A file is "ours" while it
still has that hash, and only such a file is ever replaced or removed. New results are written to a staging
folder and moved into place at the end, so a run that fails leaves the earlier results as they were.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from shortcut_probe.errors import UserError
from shortcut_probe.files import Fingerprints, files_in, follow_umask, read_json, write_json
from shortcut_probe.migrations import unrecorded_results

STATE = ".shortcut-probe"  # the hidden subfolder for the record, the lock and caches
EARLIER = "earlier"  # the subfolder of STATE for files that are set aside instead of deleted
FORMAT_VERSION = 1  # of the record
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


class _Record(NamedTuple):
    """What is known about the files that we wrote in a folder."""

    hashes: dict[str, list[str]]  # a file's name -> the hashes that it may have; several after a killed run
    inferred: set[str]  # files from before the folder had a record, which we only infer to be ours


class OutputFolder:
    """A folder of results. Its methods take names: paths within it, of a file or of a whole subfolder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.state = Path(path, STATE)
        self._fingerprints = Fingerprints(None)

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Keep other runs out of the folder during the block. If one is there already, wait or refuse.

        These blocks can be nested. The system frees the lock when its process ends, even by a kill.
        """
        with ExitStack() as stack:
            with self._explain_write_errors():
                self.state.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.state.resolve() / "lock", is_singleton=True)
                try:
                    stack.enter_context(lock.acquire(timeout=-1 if wait else 0))
                except Timeout:
                    raise UserError(
                        f"Another run is writing to {self.path}. Wait for it, or choose another folder."
                    ) from None
            yield

    def own_files(self, *names: str) -> list[Path]:
        """Return the files under these names that are still as we wrote them."""
        record = self._read_record()
        return [self.path / name for name in _under(names, record.hashes) if self._is_ours(name, record)]

    def is_whole(self, *names: str) -> bool:
        """Return whether every file that we wrote under these names is still there and unchanged."""
        record = self._read_record()
        return all(self._is_ours(name, record) for name in _under(names, record.hashes))

    def is_free(self, name: str) -> bool:
        """Return whether we may write this file: it does not exist, or it is still as we wrote it."""
        return not os.path.lexists(self.path / name) or self._is_ours(name, self._read_record())

    def require_free(self, *names: str) -> None:
        """Refuse if a file of the user's is in the way of these files. Call it before the work starts."""
        record = self._read_record()
        for name in names:
            obstacle = self._obstacle(name, record)
            if obstacle:
                cause = "has been changed since it was written" if name in record.hashes else "is not ours"
                raise UserError(
                    f"{obstacle} {cause}, and this run would overwrite it. Move it away, or choose another "
                    "output folder."
                )

    def require_apart(self, names: Iterable[str], inputs: Iterable[str]) -> None:
        """Refuse to write into a model's folder, or to write these names over one of the run's inputs.

        `inputs` are the paths of the user's files and models. `require_free` does not protect them all,
        since an input may be ours, such as the model that an earlier repair wrote.
        """
        out = self.path.resolve()
        for source in inputs:
            path = Path(source).expanduser().resolve()
            is_model = any(map(os.path.isfile, (path / "config.json", path / "adapter_config.json")))
            if is_model and out.is_relative_to(path):
                raise UserError(f"--out {self.path} would write into the model's own folder. Choose another.")
            if any(path.is_relative_to(out / name) for name in names):
                raise UserError(f"--out {self.path} would overwrite {source}. Choose another folder.")

    def adopt(self, *names: str) -> None:
        """Record these files as ours, when the caller knows by other means that we wrote them."""
        record = self._read_record()
        for name in names:
            record.hashes[name] = [self._fingerprints.of(self.path / name)]
        self._write_record(record)

    def copy_to(self, folder: Path, *names: str) -> None:
        """Copy whatever has these names to another folder, even if the user has changed it."""
        for name in names:
            source = self.path / name
            if source.is_dir():
                shutil.copytree(source, folder / name)
            elif source.exists():
                shutil.copy(source, folder / name)

    def set_aside(self, name: str) -> None:
        """Move a file to the folder of earlier results, under a name that its content makes unique."""
        path = self.path / name
        unique_name = f"{path.stem}-{self._fingerprints.of(path)[:12]}{path.suffix}"
        with self._explain_write_errors():
            (self.state / EARLIER).mkdir(exist_ok=True)
            path.rename(self.state / EARLIER / unique_name)

    @contextmanager
    def replacing(self, *names: str) -> Iterator[Path]:
        """Yield an empty staging folder. If the block succeeds, its files replace ours under these names.

        The last name is removed first and put in place last, so if it exists, the others are whole.
        """
        with self.locked():
            # The staging folder has the name of the real one, which a LaTeX table takes for its label.
            staging = self.state / "staged" / self.path.resolve().name
            shutil.rmtree(staging.parent, ignore_errors=True)
            try:
                with self._explain_write_errors():
                    staging.mkdir(parents=True)
                yield staging
                with self._explain_write_errors():
                    self._publish(staging, names)
            finally:
                shutil.rmtree(staging.parent, ignore_errors=True)

    def _publish(self, staging: Path, names: Sequence[str]) -> None:
        """Remove our files under these names, move the staged files into place, and record them."""
        follow_umask(staging)
        new_hashes = {
            path.relative_to(staging).as_posix(): [self._fingerprints.of(path)] for path in files_in(staging)
        }
        self.require_free(*new_hashes)
        record = self._read_record()
        old_names = _under(names, record.hashes)
        # Every file is checked before any is removed, since one that cannot be read stops the run.
        to_remove = [name for name in old_names if self._is_ours(name, record)]
        # If the run is killed from here on, a file may be the old one or the new, so record both as ours.
        for name, hashes in new_hashes.items():
            record.hashes[name] = record.hashes.get(name, []) + hashes
        self._write_record(record)

        last_name = names[-1] if names else None
        for name in sorted(to_remove, key=lambda name: name != last_name):
            self._remove(name, record)
        for name in sorted(new_hashes, key=lambda name: name == last_name):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging / name, self.path / name)

        for name in old_names:
            del record.hashes[name]
            record.inferred.discard(name)
        record.hashes.update(new_hashes)
        self._write_record(record)

    def _remove(self, name: str, record: _Record) -> None:
        """Delete a file of ours and any folder that this empties. An inferred file is only set aside."""
        if name in record.inferred:
            os.renames(self.path / name, self.state / EARLIER / name)
        else:
            (self.path / name).unlink()
        for folder in self._subfolders_above(name):
            with suppress(OSError):  # the folder holds other files
                folder.rmdir()

    def _obstacle(self, name: str, record: _Record) -> Path | None:
        """Return the user's file that has this name, or the name of a subfolder above it, if there is one."""
        for folder in self._subfolders_above(name):
            if os.path.lexists(folder) and not folder.is_dir():
                return folder
        if os.path.lexists(self.path / name) and not self._is_ours(name, record):
            return self.path / name
        return None

    def _subfolders_above(self, name: str) -> list[Path]:
        """Return the subfolders on the way to a file, the innermost first, without this folder itself."""
        return [self.path / parent for parent in Path(name).parents[:-1]]

    def _is_ours(self, name: str, record: _Record) -> bool:
        """Return whether this is a plain file, and not a link, with a hash that the record has for it."""
        path = self.path / name
        return (
            name in record.hashes
            and path.is_file()
            and not path.is_symlink()
            and self._fingerprints.of(path) in record.hashes[name]
        )

    def _read_record(self) -> _Record:
        """Read the record. A folder that has none may still hold the results of an earlier release."""
        record_file = self.state / "files.json"
        try:
            stored = read_json(record_file)
            return _Record(stored["files"], set(stored["unrecorded"]))
        except (FileNotFoundError, NotADirectoryError):
            hashes = {
                path.relative_to(self.path).as_posix(): [self._fingerprints.of(path)]
                for path in unrecorded_results(self.path)
            }
            return _Record(hashes, inferred=set(hashes))
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{record_file} cannot be read. Check its permissions, or delete it.") from None

    def _write_record(self, record: _Record) -> None:
        """Write the record atomically. The stored key "unrecorded" lists the inferred files."""
        stored = {
            "format_version": FORMAT_VERSION,
            "files": dict(sorted(record.hashes.items())),
            "unrecorded": sorted(record.inferred),
        }
        write_json(self.state / "files.json", stored)

    @contextmanager
    def _explain_write_errors(self) -> Iterator[None]:
        """Turn the system's refusal to write into a `UserError` that names this folder."""
        try:
            yield
        except OSError as error:
            raise UserError(
                f"{self.path} cannot be written ({error.strerror}). Choose another output folder."
            ) from None


def model_files(folder_name: str) -> list[str]:
    """Return the names of the main files that saving a transformers model in this subfolder would write."""
    return [f"{folder_name}/{file}" for file in MODEL_FILES]


def _under(names: Sequence[str], files: Iterable[str]) -> list[str]:
    """Return the files that have one of these names, or that lie in a subfolder which has."""
    return [file for file in files if any(f"{file}/".startswith(f"{name}/") for name in names)]
