"""Whether an artefact was made from its inputs as they are now. Dates cannot say: a copy changes them."""

from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.execution.handover import will_train
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import PREDICTIONS, STATES
from shortcut_probe.pipeline.store.manifest import read_manifest


class Freshness:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._known: dict[str, float | None] = {}

    def is_current(self, job: Job) -> bool:
        return self._finished(job) is not None

    def _finished(self, job: Job) -> float | None:
        """When it was made; None if it is unfinished, or older than the weights or states that it reads."""
        if job.folder not in self._known:
            self._known[job.folder] = None
            try:
                finished = read_manifest(Path(job.folder)).get("finished", 0)
            except UserError:
                return None
            folders = [*job.inputs_like("run"), *job.inputs_like("states")]
            inputs = [self._finished(self._plan.job(folder.parent.name, folder.name)) for folder in folders]
            if not _must_run_again(job) and all(time is not None and time <= finished for time in inputs):
                self._known[job.folder] = finished
        return self._known[job.folder]


def _must_run_again(job: Job) -> bool:
    if job.stage == "finetune":
        return will_train(job) or any(map(_must_run_again, job.context.extractions))
    return (
        job.stage.startswith("extract")
        and Path(job.folder).exists()
        and not all(job.path(name).exists() for name in (STATES, PREDICTIONS))
    )
