"""Scoring a new model beside the original on the test rows, which nothing was trained or chosen on."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from shortcut_probe.effects.contrasts import Target
from shortcut_probe.effects.responses import Responses
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairing.proof.evaluation import build_evaluation
from shortcut_probe.repairing.proof.scores import model_scores, scored_texts
from shortcut_probe.repairing.result import SCORED, Findings


class Trial:
    """The test of a repair. The answers of the model that was scored last are written to `folder`."""

    def __init__(
        self,
        rows: pl.DataFrame,
        targets: Sequence[Target],
        original: CachedPredictor,
        seed: int,
        folder: Path,
    ) -> None:
        self.test = build_evaluation(rows, targets, [original.predictor], with_other_forms=True)
        measured = [contrast.target for contrast in self.test.contrasts]
        # The names of the cues that no test row conflicts with.
        self.unmeasured = [target.name for target in targets if target not in measured]
        self._original = Responses(original, rows, seed)
        self._seed = seed
        self._folder = folder

    def scores(self, model: CachedPredictor | None) -> Findings:
        """Return the scores `before` and, if there is a new model, `after` and their `change`."""
        models = {"before": self._original}
        if model:
            models["after"] = Responses(model, self.test.rows, self._seed)
        scores = {name: model_scores(self.test, responses) for name, responses in models.items()}
        if model:
            scores["change"] = model_scores(self.test, models["after"], self._original)
        scored_texts(self.test, models).write_parquet(self._folder / SCORED)
        return scores
