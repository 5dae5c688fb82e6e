"""Read a model as it was fetched. This is step 0 of all the runs that begin from it."""

from pathlib import Path
from typing import Any

from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.stages.artefacts import pretrained_folder
from shortcut_probe.stages.extracting import open_extraction
from shortcut_probe.study.job import Job


def run(job: Job) -> dict[str, Any]:
    folder = pretrained_folder(job)
    tokenizer = load_tokenizer(folder)
    model = load_pretrained(folder, job.settings["labels"], tokenizer.pad_token_id, job.settings["seed"])
    extraction = open_extraction(job, model, tokenizer)
    extraction.write(Path(job.folder), [0])
    return extraction.classifier.hardware.describe()
