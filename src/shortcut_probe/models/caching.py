"""A wrapper that asks a predictor about each text once."""

import hashlib
import json
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from shortcut_probe.errors import UserError
from shortcut_probe.files import atomic
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts
from shortcut_probe.progress import progress_bar


def digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:16]


class CachedPredictor:
    """With a folder, each batch's answers are stored as they come. Any of those files can be deleted."""

    def __init__(self, predictor: Predictor, cache: Path | None) -> None:
        self.predictor, self.cache = predictor, cache
        self.calls, self.limit = 0, math.inf  # texts that the predictor was, and may be, asked about
        self._answers = predictor.resumption()[1] if not cache else {}
        self._folders: list[Path] = []
        if cache:
            self._folders = [
                cache / digest(predictor.identity()).hex(),
                cache / f"unfinished-{digest(predictor.resumption()[0]).hex()}",
            ]
        for path in (path for folder in self._folders for path in folder.glob("*.safetensors")):
            with suppress(OSError, SafetensorError):
                arrays = load_file(path)
                self._remember(arrays.pop("keys"), Predictions(**arrays))
        self.stored = len(self._answers)

    @property
    def calls_left(self) -> float:
        return self.limit - self.calls

    def unanswered(self, texts: Sequence[Texts]) -> list[Texts]:
        return [text for text in dict.fromkeys(texts) if digest(text) not in self._answers]

    def predict(self, texts: Sequence[Texts], name: str = "Inference") -> Predictions:
        # By length, since a model runs texts of one length together.
        new, size = sorted(self.unanswered(texts), key=lambda text: len(str(text))), self.predictor.batch_size
        with progress_bar(name, len(new), "text", hidden=len(new) < 64) as bar:
            for batch in (new[start : start + size] for start in range(0, len(new), size)):
                self._ask(batch)
                bar.update(len(batch))
        return Predictions.joined([self._answers[digest(text)] for text in texts])

    def finish(self) -> None:
        """From now on, the answers serve only a model with the same identity."""
        self._answers = dict(self._answers)
        self.predictor.resumption()[1].clear()
        if self._folders and self._folders[1].exists():
            self._folders[0].mkdir(exist_ok=True)
            for path in self._folders[1].glob("*.safetensors"):
                path.replace(self._folders[0] / path.name)
            shutil.rmtree(self._folders[1])

    def _ask(self, texts: list[Texts]) -> None:
        answers = self.predictor.predict(texts)
        self.calls += len(texts)
        if not np.isfinite(answers.logits.max(1)).all():
            raise UserError(
                "The model's output is NaN or infinite. Its weights are damaged, or its training diverged."
            )
        keys = np.array([list(digest(text)) for text in texts], np.uint8)
        self._remember(keys, answers)
        if self._folders:
            arrays = {name: np.ascontiguousarray(array) for name, array in vars(answers).items()}
            with atomic(self._folders[1] / f"{digest(texts).hex()}.safetensors") as partial:
                save_file(arrays | {"keys": keys}, partial)

    def _remember(self, keys: np.ndarray, answers: Predictions) -> None:
        self._answers.update({key.tobytes(): answers[row : row + 1] for row, key in enumerate(keys)})
