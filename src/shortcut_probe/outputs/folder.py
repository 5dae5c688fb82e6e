"""An output folder. Each file that we write is recorded, and only such a file is replaced or removed."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from shortcut_probe.errors import UserError
from shortcut_probe.files import files_in, follow_umask, read_json, write_json
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.migrations import unrecorded_results

STATE = ".shortcut-probe"
EARLIER = "earlier"
FORMAT_VERSION = 1
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


class OutputFolder:
    """A name is a path within the folder. That of a subfolder stands for all that is in it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.state = Path(path), Path(path, STATE)
        self._hashes = Fingerprints(None)

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator["OutputFolder"]:
        """The system frees the lock when its process ends, even by a kill."""
        with ExitStack() as stack:
            with self._writing():
                self.state.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.state.resolve() / "lock", is_singleton=True)
                try:
                    stack.enter_context(lock.acquire(timeout=-1 if wait else 0))
                except Timeout:
                    raise UserError(
                        f"Another run is writing to {self.path}. Wait for it, or choose another folder."
                    ) from None
            yield self

    def own_files(self, *names: str) -> list[Path]:
        """Those that are as we wrote them."""
        written = self._record()[0]
        return [self.path / name for name in _within(written, names) if self._is_own(name, written)]

    def is_whole(self, *names: str) -> bool:
        return len(self.own_files(*names)) == len(_within(self._record()[0], names))

    def adopt(self, *names: str) -> None:
        """Record files that are known to be ours by other means."""
        written, unrecorded = self._record()
        self._save(written | {name: [self._hashes.of(self.path / name)] for name in names}, unrecorded)

    def copy_to(self, folder: Path, *names: str) -> None:
        """Whatever has these names here, even if the user has changed it."""
        for name in filter(lambda name: (self.path / name).exists(), names):
            (shutil.copytree if (self.path / name).is_dir() else shutil.copy)(self.path / name, folder / name)

    def set_aside(self, name: str) -> None:
        """Move a file to the folder of earlier results, under a name that its content makes unique."""
        path = self.path / name
        with self._writing():
            (self.state / EARLIER).mkdir(exist_ok=True)
            path.rename(self.state / EARLIER / f"{path.stem}-{self._hashes.of(path)[:12]}{path.suffix}")

    def is_free(self, name: str) -> bool:
        return not os.path.lexists(self.path / name) or self._is_own(name, self._record()[0])

    def require_free(self, *names: str) -> None:
        """Call it before the work starts, with the files that the work may write."""
        written = self._record()[0]
        for name in names:
            path = self.path / name
            parents = [self.path / parent for parent in Path(name).parents[:-1]]
            blocking = next(
                (parent for parent in parents if os.path.lexists(parent) and not parent.is_dir()), None
            )
            if blocking or (os.path.lexists(path) and not self._is_own(name, written)):
                cause = "has been changed since it was written" if name in written else "is not ours"
                raise UserError(
                    f"{blocking or path} {cause}, and this run would overwrite it. Move it away, or choose "
                    "another output folder."
                )

    def require_apart(self, names: Iterable[str], inputs: Iterable[str]) -> None:
        """`inputs` name the user's files and models. We may have written them too, in an earlier run."""
        out = self.path.resolve()
        for given in inputs:
            path = Path(given).expanduser().resolve()
            is_model = any(map(os.path.isfile, (path / "config.json", path / "adapter_config.json")))
            if is_model and out.is_relative_to(path):
                raise UserError(f"--out {self.path} would write into the model's own folder. Choose another.")
            if any(path.is_relative_to(out / name) for name in names):
                raise UserError(f"--out {self.path} would overwrite {given}. Choose another folder.")

    @contextmanager
    def replacing(self, *names: str) -> Iterator[Path]:
        """Yields an empty folder. If the block succeeds, its files replace ours that have these names.

        The last name goes first and comes last, so it marks the others as whole.
        """
        with self.locked():
            staged = self.state / "staged" / self.path.resolve().name
            shutil.rmtree(staged.parent, ignore_errors=True)
            try:
                with self._writing():
                    staged.mkdir(parents=True)
                yield staged
                with self._writing():
                    self._publish(staged, names)
            finally:
                shutil.rmtree(staged.parent, ignore_errors=True)

    def _publish(self, staged: Path, names: Sequence[str]) -> None:
        follow_umask(staged)
        new = {path.relative_to(staged).as_posix(): [self._hashes.of(path)] for path in files_in(staged)}
        self.require_free(*new)
        written, unrecorded = self._record()
        old = [name for name in _within(written, names) if self._is_own(name, written)]
        # After a kill, a file may be the old one or the new.
        self._save(written | {name: [*written.get(name, []), *new[name]] for name in new}, unrecorded)
        for name in sorted(old, key=lambda name: name != names[-1]):
            if name in unrecorded:
                os.renames(self.path / name, self.state / EARLIER / name)
            else:
                (self.path / name).unlink()
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # it holds more
                    (self.path / parent).rmdir()
        for name in sorted(new, key=lambda name: name == names[-1]):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged / name, self.path / name)
        kept = {name: written[name] for name in written.keys() - _within(written, names)}
        self._save(kept | new, unrecorded & kept.keys())

    def _is_own(self, name: str, written: dict[str, list[str]]) -> bool:
        path = self.path / name
        return (
            name in written
            and path.is_file()
            and not path.is_symlink()
            and self._hashes.of(path) in written[name]
        )

    def _record(self) -> tuple[dict[str, list[str]], set[str]]:
        """The hashes that each file may have, and the files that we only infer to be ours."""
        path = self.state / "files.json"
        try:
            record = read_json(path)
            return record["files"], set(record["unrecorded"])
        except (FileNotFoundError, NotADirectoryError):
            found = {p.relative_to(self.path).as_posix(): p for p in unrecorded_results(self.path)}
            return {name: [self._hashes.of(file)] for name, file in found.items()}, set(found)
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{path} cannot be read. Check its permissions, or delete it.") from None

    def _save(self, written: dict[str, list[str]], unrecorded: set[str]) -> None:
        files = dict(sorted(written.items()))
        record = {"format_version": FORMAT_VERSION, "files": files, "unrecorded": sorted(unrecorded)}
        write_json(self.state / "files.json", record)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"{self.path} cannot be written ({error.strerror}). Choose another output folder."
            ) from None


def model_files(name: str) -> list[str]:
    return [f"{name}/{file}" for file in MODEL_FILES]


def _within(files: Iterable[str], names: Sequence[str]) -> list[str]:
    return [file for file in files if any(f"{file}/".startswith(f"{name}/") for name in names)]
