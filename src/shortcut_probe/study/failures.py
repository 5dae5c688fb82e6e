"""Carries a failed job's message to the end of Snakemake's output, where it is shown once."""

from pathlib import Path

MARK = "Error: "


def record_failure(log_file: Path, message: str) -> None:
    with log_file.open("a", encoding="utf-8") as log:
        log.write(f"{MARK}{message}\n")


class Failures:
    """The messages of the jobs that fail after this object is made."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._before = self._times()

    def messages(self) -> list[str]:
        written = [log for log, time in self._times().items() if self._before.get(log) != time]
        lines = [line for log in written for line in log.read_text(encoding="utf-8").splitlines()]
        return list(dict.fromkeys(line for line in lines if line.startswith(MARK)))

    def _times(self) -> dict[Path, int]:
        return {log: log.stat().st_mtime_ns for log in sorted(self._logs.glob("*/*.log"))}
