"""Carries a failed job's message to the end of Snakemake's output, where it is shown once."""

import sys
from pathlib import Path

MARK = "Error: "


def record_failure(log_file: Path, message: str) -> None:
    try:
        with log_file.open("a", encoding="utf-8") as log:
            log.write(f"{MARK}{message}\n")
    except OSError:  # the disk is full
        print(f"{MARK}{message}", file=sys.stderr)


def has_failed(log_file: Path) -> bool:
    return log_file.exists() and bool(_messages(log_file))


def _messages(log_file: Path) -> list[str]:
    return [line for line in log_file.read_text("utf-8", "replace").splitlines() if line.startswith(MARK)]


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
