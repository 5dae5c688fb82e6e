"""Progress with the time left: a bar on the terminal, and a line now and then in a job's log.

The lines are written only where a job of the workflow has given `logger` a handler.
"""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 10  # between two lines of the log

logger = logging.getLogger(__name__)
logger.propagate = False  # the terminal has the bar, and needs no lines


@dataclass
class Progress:
    """The progress of one task, which `progress_bar` yields."""

    bar: tqdm
    name: str
    total: int
    unit: str
    initial: int  # the units that an earlier run had done
    hidden: bool

    def __post_init__(self) -> None:
        self._done = self.initial
        self._start_time = time.monotonic()
        self._next_line_time = 0.0

    @property
    def is_due(self) -> bool:
        """Whether the next update will be logged. A caller can skip a costly remark when it will not."""
        return not self.hidden and bool(logger.handlers) and time.monotonic() >= self._next_line_time

    def update(self, count: int = 1, remark: str = "") -> None:
        """Count more units as done. The remark, such as the current loss, is shown beside the count."""
        self._done += count
        if remark:
            self.bar.set_postfix_str(remark, refresh=False)
        self.bar.update(count)
        if not self.hidden and (self._done == self.total or self.is_due):
            self._log(remark)

    def _log(self, remark: str) -> None:
        """Log the count and the time left, which is estimated from the speed of this run so far."""
        now = time.monotonic()
        seconds_per_unit = (now - self._start_time) / (self._done - self.initial)
        time_left = tqdm.format_interval(seconds_per_unit * (self.total - self._done))
        parts = [f"{self.unit} {self._done:,} of {self.total:,}", remark, f"{time_left} left"]
        logger.info("%s: %s", self.name, ", ".join(part for part in parts if part))
        self._next_line_time = now + LOG_SECONDS


@contextmanager
def progress_bar(
    name: str, total: int, unit: str, initial: int = 0, hidden: bool = False
) -> Iterator[Progress]:
    """Show the progress of a task of `total` units, such as steps. If it is `hidden`, nothing is shown."""
    # Outside a terminal, every redraw becomes a line of its own, so redraw the bar rarely.
    interval = 0.5 if sys.stderr.isatty() else 30
    settings: dict[str, Any] = {"mininterval": interval, "maxinterval": 60}
    if hidden:  # passing disable=False would override the user's TQDM_DISABLE
        settings["disable"] = True
    with tqdm(desc=name, total=total, initial=initial, unit=unit, **settings) as bar:
        yield Progress(bar, name, total, unit, initial, hidden)
