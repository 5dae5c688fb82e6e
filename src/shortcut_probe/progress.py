"""Progress bars with the time left."""

import sys
from functools import partial

from tqdm import tqdm


def progress_bar(name: str, total: int, unit: str, initial: int = 0, hidden: bool = False) -> tqdm:
    # A log file gets every redraw as a line of its own, so redraw it rarely.
    interval = 0.5 if sys.stderr.isatty() else 30
    bar = partial(
        tqdm, desc=name, total=total, initial=initial, unit=unit, mininterval=interval, maxinterval=60
    )
    return bar(disable=True) if hidden else bar()  # otherwise TQDM_DISABLE decides
