"""A topic: the texts on one side of a plane among sentence vectors."""

import base64
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.embeddings import REVISIONS
from shortcut_probe.cues.encoder import FEATURES, load_encoder
from shortcut_probe.cues.pools import any_of, listed
from shortcut_probe.errors import UserError

SAMPLE_ROWS = 2000  # of the training rows, since each takes the encoder's time
# As it is written in a cue, in base 64. The encoder is a place in REVISIONS.
PLANE = np.dtype([("encoder", "u1"), ("cut", "<f4"), ("direction", "i1", FEATURES), ("spare", "u1")])
WRITTEN_PLANE = rf"[A-Za-z0-9_-]{{{PLANE.itemsize // 3 * 4}}}"


@dataclass(frozen=True)
class Topic(Cue):
    """Its value is its telling words, but only the plane decides which texts have it."""

    type, kind, meaning, most_rows = "topic", "topic", "topic", SAMPLE_ROWS
    is_broad, can_be_listed = True, False
    is_named_by_heading = False
    plane: str = field(default="", repr=False)

    @classmethod
    def of(cls, vectors: np.ndarray, encoder: str, seeds: np.ndarray, labels: np.ndarray) -> Self | None:
        """It follows how the `seeds` differ from rows of the same label, and so not the label itself."""
        unexplained = seeds - (np.bincount(labels, seeds) / np.bincount(labels).clip(1))[labels]
        if not (largest := np.abs(direction := vectors.T @ unexplained).max()):
            return None
        scores = vectors @ (direction := np.round(127 * direction / largest))
        cut = (scores[seeds].mean() + scores[~seeds].mean()) / 2
        plane = np.array(([*REVISIONS].index(encoder), cut, direction, 0), PLANE)
        return cls(plane=base64.urlsafe_b64encode(plane.tobytes()).decode(), field=BOTH)

    @property
    def terms(self) -> list[str]:
        return [*filter(None, self.value.split(","))]

    def degree(self, examples: pl.DataFrame) -> np.ndarray:
        plane = np.frombuffer(base64.urlsafe_b64decode(self.plane), PLANE)
        if not len(plane) or plane["encoder"][0] >= len(REVISIONS):
            raise UserError(
                f"topic:{self.value} is not whole. Copy all of its `cue` from a scan or an audit."
            )
        vectors = load_encoder([*REVISIONS][plane["encoder"][0]]).vectors(self.texts(examples))
        return np.asarray(vectors @ plane["direction"][0] - plane["cut"][0])

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.degree(examples) > 0

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in any_of(self.terms).finditer(text)] if self.terms else []

    def description(self) -> tuple[str, str]:
        return self.type, listed(self.terms[:4], 4)

    @property
    def stable_name(self) -> str:
        return f"{self.type}:{','.join(sorted(self.terms[:3]))}"

    def spec(self, has_pairs: bool) -> str:
        return f"{self.type}:{self.value}" + (f"@{self.plane}" if self.plane else "")
