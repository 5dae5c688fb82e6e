"""What the results of the public functions share."""

import json
import re
from dataclasses import asdict, dataclass, fields
from typing import Any

# Control characters, line breaks, halves of a surrogate pair, and marks that reverse the text after them.
STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, repr=False)
class Result:
    def to_json(self) -> str:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.name[0] != "_"}
        return json.dumps(values, indent=1, default=asdict)

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self.to_json()))


def printable(text: str, limit: int | None = None) -> str:
    """Return one line that cannot steer a terminal. Joiners stay, since words are spelt with them."""
    line = STEERING.sub(" ", text[: limit and 4 * limit])
    return line if limit is None or len(line) <= limit else f"{line[: limit - 3]}..."
