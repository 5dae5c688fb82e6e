"""Sending a run's losses to TensorBoard or Weights & Biases, through accelerate's trackers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shortcut_probe.pipeline.job import Job


@contextmanager
def tracking(job: Job) -> Iterator[Callable[[int, dict[str, float]], None] | None]:
    """A run is tracked under its key, so an attempt that resumes it goes on with the same curve."""
    if not (name := job.context.log_with):
        yield None
        return
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    logs = Path(job.folder).parents[2] / "logs"
    if name == "tensorboard":
        tracker = TensorBoardTracker(job.key, logs / name, flush_secs=10)
    else:
        run = {"name": job.key, "id": job.key[-10:], "resume": "allow", "config": job.settings}
        tracker = WandBTracker("shortcut-probe", dir=logs, **run)
    tracker.start()
    try:
        yield lambda step, values: tracker.log(values, step=step)
    finally:
        tracker.finish()
