"""The cue that is what a text is about: the texts on one side of a plane among sentence vectors.

A topic's spec holds the whole plane, so it marks the same texts in any file, with no need for the rows that
it was found in. Discovery finds the clusters from which topics are fitted.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import base64
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.text.embeddings import FEATURES, REVISIONS, load_encoder
from shortcut_probe.cues.text.tokens import quoted_terms
from shortcut_probe.errors import UserError

SAMPLE_ROWS = 2000  # how many training rows are read for topics, since each takes the encoder's time
ENCODERS = list(REVISIONS)
# The bytes of a plane. A text has the topic if its vector times `direction` exceeds `cut`. `encoder` is a
# position in ENCODERS. The spare byte makes the size a multiple of 3, so that base 64 needs no padding.
PLANE = np.dtype([("encoder", "u1"), ("cut", "<f4"), ("direction", "i1", FEATURES), ("spare", "u1")])
ENCODED_PLANE = rf"[A-Za-z0-9_-]{{{PLANE.itemsize // 3 * 4}}}"  # matches those bytes in base 64
INT8_MAX = 127


@dataclass(frozen=True)
class Topic(Cue):
    """A topic. Its value is its distinctive words, A,B,C, but only the plane decides which texts have it."""

    type = "topic"
    kind = "topic"
    meaning = "topic"
    most_rows = SAMPLE_ROWS
    is_broad = True
    can_be_listed = False
    is_named_by_heading = False
    plane: str = field(default="", repr=False)  # in base 64. It is empty if a user gave only the words.

    @classmethod
    def fit(cls, vectors: np.ndarray, encoder: str, seeds: np.ndarray, labels: np.ndarray) -> Self | None:
        """Return the topic, as yet without words, that separates the rows in the mask `seeds` from the rest.

        `vectors` is [rows, features], from the named encoder. The direction is how the seeds differ from
        other rows of the same label, so that it does not follow the label itself. Return None if they do not
        differ, as when the seeds are all the rows of one label.
        """
        seed_share_by_label = np.bincount(labels, seeds) / np.bincount(labels).clip(1)
        direction = vectors.T @ (seeds - seed_share_by_label[labels])
        largest = np.abs(direction).max()
        if not largest:
            return None
        direction = np.round(INT8_MAX * direction / largest)
        scores = vectors @ direction
        cut = (scores[seeds].mean() + scores[~seeds].mean()) / 2
        plane = np.array((ENCODERS.index(encoder), cut, direction, 0), PLANE)
        return cls(plane=base64.urlsafe_b64encode(plane.tobytes()).decode(), field=BOTH)

    @property
    def terms(self) -> list[str]:
        return [word for word in self.value.split(",") if word]

    def degree(self, examples: pl.DataFrame) -> np.ndarray:
        """Return how far each example lies beyond the plane. It is negative for those outside the topic."""
        planes = np.frombuffer(base64.urlsafe_b64decode(self.plane), PLANE)
        if not len(planes) or planes[0]["encoder"] >= len(ENCODERS):
            raise UserError(
                f"topic:{self.value} lacks a valid definition after an @. Copy the topic's whole `cue` from "
                "the JSON of a scan or an audit."
            )
        plane = planes[0]
        vectors = load_encoder(ENCODERS[plane["encoder"]]).vectors(self.texts(examples))
        return np.asarray(vectors @ plane["direction"] - plane["cut"])

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.degree(examples) > 0

    def description(self) -> tuple[str, str]:
        return self.type, quoted_terms(self.terms[:4], 4)

    @property
    def stable_name(self) -> str:
        """Return a name from the three most distinctive words, which come first."""
        return f"{self.type}:{','.join(sorted(self.terms[:3]))}"

    def spec(self, has_pairs: bool) -> str:
        suffix = f"@{self.plane}" if self.plane else ""
        return f"{self.type}:{self.value}{suffix}"
