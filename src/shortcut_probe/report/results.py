"""What the results of the public functions share."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any


@dataclass(frozen=True, repr=False)
class Result:
    def to_json(self) -> str:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.name[0] != "_"}
        return json.dumps(values, indent=1, default=asdict)

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self.to_json()))


def printable(text: str, limit: int | None = None) -> str:
    """One line that cannot steer a terminal."""
    line = "".join(character if character.isprintable() else " " for character in text[: limit and 4 * limit])
    return line if limit is None or len(line) <= limit else f"{line[: limit - 3]}..."
