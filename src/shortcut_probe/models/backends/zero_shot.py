"""An NLI model as a classifier: the label whose hypothesis the text entails most."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shortcut_probe.errors import UserError
from shortcut_probe.models.backends.classifier import ClassifierPredictor
from shortcut_probe.models.options import Task, require_fields, require_words
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts


class ZeroShotPredictor(Predictor):
    batch_size = 64

    def __init__(self, nli: ClassifierPredictor, hypothesis: str, task: Task) -> None:
        require_fields("--zero-shot", hypothesis, [""])
        require_words("--zero-shot", task.labels)
        if task.has_pairs:
            raise UserError("--zero-shot classifies single texts, but the data holds pairs. Name one `text`.")
        outputs = [index for index, name in enumerate(nli.labels) if name.lower().startswith("entail")]
        if not outputs:
            raise UserError(
                f"--zero-shot needs a model with the label entailment. This has {', '.join(nli.labels)}."
            )
        self.nli = replace(nli, tokenize=replace(nli.tokenize, truncation="only_first"))
        self.entailment, self.labels = outputs[0], list(task.labels)
        self.hypotheses = [hypothesis.format(label) for label in self.labels]
        taken = max(map(len, nli.tokenize.tokenizer(self.hypotheses)["input_ids"]))
        self.tokenizing = replace(nli.tokenize, max_length=nli.tokenize.max_length - taken)

    def identity(self) -> Any:
        return [self.nli.identity(), self.hypotheses]

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        answers = self.nli.predict(
            [(text, hypothesis) for text, _ in texts for hypothesis in self.hypotheses]
        )
        logits, truncated = answers.logits[:, self.entailment], answers.truncated
        return Predictions.of(
            logits.reshape(len(texts), -1), np.asarray(truncated.reshape(len(texts), -1).any(1))
        )
