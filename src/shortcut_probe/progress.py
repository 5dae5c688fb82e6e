"""Progress with the time left: a bar on the terminal, and a line now and then in a job's log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tqdm import tqdm

LOG_SECONDS = 10

logger = logging.getLogger(__name__)
logger.propagate = False  # the terminal has the bar


class Progress:
    def __init__(self, bar: tqdm, name: str, total: int, unit: str, initial: int, hidden: bool) -> None:
        self._bar, self._name, self._total, self._unit, self._hidden = bar, name, total, unit, hidden
        self._initial = self._done = initial
        self._started, self._next_line = time.monotonic(), 0.0

    @property
    def is_due(self) -> bool:
        """Whether the next update is logged."""
        return not self._hidden and bool(logger.handlers) and time.monotonic() >= self._next_line

    def update(self, count: int = 1, remark: str = "") -> None:
        self._done += count
        if remark:
            self._bar.set_postfix_str(remark, refresh=False)
        self._bar.update(count)
        if not self._hidden and (self._done == self._total or self.is_due):
            now = time.monotonic()
            left = (now - self._started) * (self._total - self._done) / (self._done - self._initial)
            parts = [
                f"{self._unit} {self._done:,} of {self._total:,}",
                remark,
                f"{tqdm.format_interval(left)} left",
            ]
            logger.info("%s: %s", self._name, ", ".join(filter(None, parts)))
            self._next_line = now + LOG_SECONDS


@contextmanager
def progress_bar(
    name: str, total: int, unit: str, initial: int = 0, hidden: bool = False
) -> Iterator[Progress]:
    # Outside a terminal, every redraw becomes a line of its own, so redraw it rarely.
    interval = 0.5 if sys.stderr.isatty() else 30
    make = partial(
        tqdm, desc=name, total=total, initial=initial, unit=unit, mininterval=interval, maxinterval=60
    )
    with make(disable=True) if hidden else make() as bar:  # otherwise TQDM_DISABLE decides
        yield Progress(bar, name, total, unit, initial, hidden)
