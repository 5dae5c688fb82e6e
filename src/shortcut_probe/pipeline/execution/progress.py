"""What a study tells its user: a few lines of progress, and at the end the messages of the failed jobs."""

import threading
import time
from pathlib import Path

from shortcut_probe.pipeline.job import ERROR_PREFIX, readable_part
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.store.manifest import is_done

BRIEF = "SHORTCUT_PROBE_PROGRESS"  # `make` sets it
PHASES = {
    "Fetched the models and the data": ("fetch_model", "fetch_data"),
    "Checked the models and built the data sets": ("check", "dataset", "training_set", "evaluation_set"),
    "Extracted the hidden states": GPU_STAGES[1:],
    "Fitted the probes": PROBE_STAGES,
}


class Milestones:
    def __init__(self, plan: Plan) -> None:
        self._started, self._lock = time.monotonic(), threading.Lock()
        self._runs = [run for run in plan.jobs("finetune") if not is_done(run)]
        self._total = len(self._runs)
        phases = {
            line: [job for stage in stages for job in plan.jobs(stage)] for line, stages in PHASES.items()
        }
        self._phases = {line: jobs for line, jobs in phases.items() if not all(map(is_done, jobs))}
        self._opening = (
            f"Study '{plan.study.name}': {self._total} runs to train. Logs are in {plan.results / 'logs'}."
        )

    def follow(self) -> None:
        def poll() -> None:
            while self._runs or self._phases:
                time.sleep(1)
                self.report()

        self._say(self._opening)
        threading.Thread(target=poll, daemon=True).start()

    def report(self) -> None:
        with self._lock:
            for run in list(filter(is_done, self._runs)):
                self._runs.remove(run)
                self._say(
                    f"Trained {self._total - len(self._runs)} of {self._total}: {readable_part(run.key)}"
                )
            for line in [line for line, jobs in self._phases.items() if all(map(is_done, jobs))]:
                del self._phases[line]
                self._say(f"{line}.")

    def _say(self, line: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        print(f"{minutes:2}:{seconds:02}  {line}", flush=True)


def has_failed(log_file: Path) -> bool:
    return log_file.exists() and bool(_messages(log_file))


def _messages(log_file: Path) -> list[str]:
    return [
        line for line in log_file.read_text("utf-8", "replace").splitlines() if line.startswith(ERROR_PREFIX)
    ]


class Failures:
    """The messages of the jobs that fail after this object is made."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._before = self._times()

    def messages(self) -> list[str]:
        written = [log for log, time in self._times().items() if self._before.get(log) != time]
        return list(dict.fromkeys(message for log in written for message in _messages(log)))

    def _times(self) -> dict[Path, int]:
        return {log: log.stat().st_mtime_ns for log in sorted(self._logs.glob("*/*.log"))}
