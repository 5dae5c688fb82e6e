"""What a study tells its user: a few lines of progress, and at the end the messages of the failed jobs."""

import threading
import time
from pathlib import Path

from shortcut_probe.pipeline.job import ERROR_PREFIX, readable_part
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.store.manifest import is_done

# The environment variable that turns the progress lines on. `make` sets it.
BRIEF = "SHORTCUT_PROBE_PROGRESS"
# The line that is printed once all the jobs of these stages are done.
PHASES = {
    "Fetched the models and the data": ("fetch_model", "fetch_data"),
    "Checked the models and built the data sets": ("check", "dataset", "training_set", "evaluation_set"),
    "Extracted the hidden states": GPU_STAGES[1:],
    "Fitted the probes": PROBE_STAGES,
}


class Milestones:
    """Prints a line for each run and each phase that ends. It learns of them from the cache's manifests."""

    def __init__(self, plan: Plan) -> None:
        self._started = time.monotonic()
        self._lock = threading.Lock()  # both the polling thread and Snakemake's own call `report`
        self._open_runs = [run for run in plan.jobs("finetune") if not is_done(run)]
        self._total = len(self._open_runs)
        self._open_phases = {}
        for line, stages in PHASES.items():
            jobs = plan.jobs(*stages)
            if not all(map(is_done, jobs)):
                self._open_phases[line] = jobs
        self._first_line = (
            f"Study '{plan.study.name}': {self._total} runs to train. Logs are in {plan.results / 'logs'}."
        )

    def follow(self) -> None:
        """Announce the study, and then report from a background thread once a second until all is done."""

        def poll() -> None:
            while self._open_runs or self._open_phases:
                time.sleep(1)
                self.report()

        self._say(self._first_line)
        threading.Thread(target=poll, daemon=True).start()

    def report(self) -> None:
        """Print a line for each run and phase that has ended since the last call."""
        with self._lock:
            for run in list(self._open_runs):
                if is_done(run):
                    self._open_runs.remove(run)
                    trained = self._total - len(self._open_runs)
                    self._say(f"Trained {trained} of {self._total}: {readable_part(run.key)}")
            for line, jobs in list(self._open_phases.items()):
                if all(map(is_done, jobs)):
                    del self._open_phases[line]
                    self._say(f"{line}.")

    def _say(self, line: str) -> None:
        """Print a line after the minutes and seconds since the study began."""
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        print(f"{minutes:2}:{seconds:02}  {line}", flush=True)


def has_failed(log_file: Path) -> bool:
    """Return whether the latest attempt at a job left an error in its log."""
    return log_file.exists() and bool(_error_lines(log_file))


def _error_lines(log_file: Path) -> list[str]:
    lines = log_file.read_text("utf-8", "replace").splitlines()
    return [line for line in lines if line.startswith(ERROR_PREFIX)]


class Failures:
    """The messages of the jobs that fail after this object is made, and not those in older logs."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._times_at_start = self._modification_times()

    def messages(self) -> list[str]:
        """Return each distinct error in the logs that have been written since the start."""
        times = self._modification_times()
        new_logs = [log for log in times if times[log] != self._times_at_start.get(log)]
        return list(dict.fromkeys(line for log in new_logs for line in _error_lines(log)))

    def _modification_times(self) -> dict[Path, int]:
        return {log: log.stat().st_mtime_ns for log in sorted(self._logs.glob("*/*.log"))}
