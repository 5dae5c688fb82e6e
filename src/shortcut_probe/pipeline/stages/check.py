"""Find out, before any training, whether a model can do a task."""

from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import is_decoder, max_positions
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.keys.settings import CheckSettings
from shortcut_probe.pipeline.stages.check_cue import require_sound_cue
from shortcut_probe.pipeline.stages.check_head import require_fitting_labels
from shortcut_probe.pipeline.stages.opening import model_name, open_fetched, tokenizing


def run(job: Job, settings: CheckSettings) -> dict[str, Any]:
    model, tokenizer = open_fetched(job, settings)
    if damaged := [name for name, weight in model.named_parameters() if not weight.isfinite().all()]:
        raise UserError(
            f"{model_name(job)} holds NaN or infinity, in {damaged[0]}. Its files are damaged, or its own "
            "training diverged. Use another checkpoint."
        )
    tokenize = tokenizing(settings, tokenizer, is_decoder(model))
    lengths = {"max_length": tokenize.max_length, "eval_length": settings.eval_length}
    for key, length in lengths.items():
        if length > max_positions(model):
            raise UserError(
                f"tokens.{key} is {length}, but {model_name(job)} reads at most {max_positions(model)} "
                "tokens. Lower it."
            )
    if settings.shortcut:
        require_sound_cue(job, settings.shortcut, tokenize)
    classifier = make_classifier(model, detect_hardware("fp32"), max(lengths.values()))
    if settings.head is not None:
        require_fitting_labels(job, settings, classifier, tokenize)
    return {"architecture": type(model).__name__, "decoder": is_decoder(model), "packed": classifier.packs}
