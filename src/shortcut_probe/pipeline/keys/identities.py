"""Keep the cache keys of a user's model, source, cue or method the same for as long as its content is.

An *identity* is the JSON that stands for one of those things in a job's settings, and so in its key. It may
hold a name. Identities are looked up by a hash of the content, in `cache/identities/`. Content therefore
keeps the identity under which it was first cached, and a new name or a stray file trains nothing again.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import UnrecordedJobs

Identity = dict[str, Any]
SAVED_IDENTITIES = "_identities"  # the key of a saved config that holds the result of `Identities.save`


def content_hash(value: Any) -> str:
    """Return the SHA-256 of a JSON value. The order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Identities:
    """All that one planning has learnt from the user's files and code.

    A job on a cluster plans again, perhaps after those have been edited, and must arrive at the keys that the
    login node made. So it starts from `saved`, which is what `save` returned there.
    """

    def __init__(self, cache: Path, saved: Mapping[str, Any]) -> None:
        self._cache = cache
        self._computed: dict[str, str] = dict(saved.get("contents", {}))  # the results of `compute_once`
        self.known: dict[str, Identity] = dict(saved.get("known", {}))  # by the hash of the content

    def compute_once(self, name: str, compute: Callable[..., str], *arguments: Any) -> str:
        """Return `compute(*arguments)`, which is called only if no result is remembered under this name."""
        if name not in self._computed:
            self._computed[name] = compute(*arguments)
        return self._computed[name]

    def look_up(
        self,
        content: str,
        new: Identity,
        find_earlier: Callable[[UnrecordedJobs], Identity | None] | None = None,
    ) -> Identity:
        """Return the identity under which the content with this hash was first cached, or else `new`.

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
        """Return the cached jobs whose identity no content has claimed, on disk or in this planning."""
        on_disk = [read_json(file) for file in (self._cache / "identities").glob("*.json")]
        return UnrecordedJobs(self._cache, [*self.known.values(), *on_disk])

    def save(self) -> dict[str, Any]:
        """Record the new identities in the cache. Return all that was learnt, for the saved config."""
        for content, identity in self.known.items():
            if not self._file(content).exists():
                write_json(self._file(content), identity)
        return {"contents": self._computed, "known": self.known}

    def _file(self, content: str) -> Path:
        return self._cache / "identities" / f"{content}.json"
