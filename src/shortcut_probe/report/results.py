"""The base class of what `scan`, `audit`, `repair` and `compare` return, and safe text for a terminal."""

import json
import re
from dataclasses import asdict, dataclass, fields
from typing import Any

# Control characters, line breaks, halves of a surrogate pair, and marks that reverse the text after them.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, repr=False)
class Result:
    """A result whose fields are the keys of its JSON, except for those that start with an underscore."""

    def to_json(self) -> str:
        """Return the result as the JSON that its command writes."""
        names = [item.name for item in fields(self) if not item.name.startswith("_")]
        return json.dumps({name: getattr(self, name) for name in names}, indent=1, default=asdict)

    def to_dict(self) -> dict[str, Any]:
        """Return the result's JSON as plain dicts and lists."""
        return dict(json.loads(self.to_json()))


def printable(text: str, limit: int | None = None) -> str:
    """Return a user's text as one line that cannot control a terminal, cut to `limit` characters.

    Zero-width joiners stay, since some scripts spell words with them.
    """
    if limit is not None and len(text) > limit:
        text = f"{text[: limit - 3]}..."
    return UNPRINTABLE.sub(" ", text)
