"""What the user asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shortcut_probe.data.reading.options import ReadOptions


@dataclass(frozen=True)
class Request:
    model: str
    data: str
    out: Path
    train: str | None = None
    challenge: str | None = None
    cues: Sequence[str] = ()
    family: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # the file's name -> the model's
    challenge_labels: Mapping[str, str] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)
    max_rows: int = 2000
    max_length: int = 256
    allow_pickle: bool = False
