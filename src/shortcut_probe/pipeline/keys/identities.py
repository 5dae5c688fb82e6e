"""What stands for a user's model, source or cue in the keys.

It is looked up by content. Content keeps the identity under which it was first cached, so that a new name or
a stray file trains nothing.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import UnrecordedJobs

Identity = dict[str, Any]
SNAPSHOT = "_identities"  # in a saved config: a job on a cluster must plan as the login node did


def content_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Identities:
    def __init__(self, cache: Path, snapshot: Mapping[str, Any]) -> None:
        self._cache = cache
        self.contents: dict[str, str] = dict(snapshot.get("contents", {}))  # by the config's name for each
        self.known: dict[str, Identity] = dict(snapshot.get("known", {}))  # by content

    def content(self, name: str, read: Callable[[], str]) -> str:
        if name not in self.contents:
            self.contents[name] = read()
        return self.contents[name]

    def of(
        self,
        content: str,
        new: Identity,
        find_earlier: Callable[[UnrecordedJobs], Identity | None] | None = None,
    ) -> Identity:
        """Return the identity under which this content was first cached, or `new` if it has not been.

        `find_earlier` looks for the content among the jobs of the releases that recorded no identities.
        """
        if content not in self.known:
            try:
                self.known[content] = read_json(self._file(content))
            except (OSError, ValueError):
                earlier = find_earlier(self._unrecorded_jobs()) if find_earlier else None
                self.known[content] = earlier or new
        return self.known[content]

    def _unrecorded_jobs(self) -> UnrecordedJobs:
        saved = [read_json(file) for file in (self._cache / "identities").glob("*.json")]
        return UnrecordedJobs(self._cache, [*self.known.values(), *saved])

    def save(self) -> dict[str, Any]:
        """Returns the snapshot."""
        for content, identity in self.known.items():
            if not self._file(content).exists():
                write_json(self._file(content), identity)
        return {"contents": self.contents, "known": self.known}

    def _file(self, content: str) -> Path:
        return self._cache / "identities" / f"{content}.json"
