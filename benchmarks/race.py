"""Timing our code against the usual tool, its *peer*, so that a busy machine slows both alike.

Each *contender* runs in a process of its own, and only one of them works at any time. A *piece* is a numbered
unit of work, such as one training step. A *lap* is one contender doing one piece. In a *round*, all
contenders take turns over a few pieces. The file also has small measuring tools that the benchmarks share.
"""

import multiprocessing
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import chain, cycle, islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREAD_COUNTS = sorted({1, max(CORES // 2, 1), CORES})  # each contender uses the fastest of these
MIN_ROUNDS = 3
MAX_ROUNDS = 7
SETTLE_SECONDS = 0.15  # the wait before a lap, because the last contender's idle threads spin for a moment
STOP = 0  # sent in place of a number of threads, this ends a contender's process

# Ends the current lap, and returns when it is the contender's turn again.
Pause = Callable[[], None]
# Does the given pieces in order. It pauses before each piece, and after the last.
Contender = Callable[[list[int], Pause], None]


@dataclass(frozen=True)
class Times:
    """One contender's result."""

    threads: int
    rounds: list[float]  # the seconds of each round


def race(
    contenders: Mapping[str, Contender], rounds: Sequence[Sequence[int]], seconds: float, warm_up: int = 1
) -> dict[str, Times]:
    """Time the contenders in turns, and return the times of each by its name.

    `rounds` lists the pieces of each round, and is cycled through. After MIN_ROUNDS, no round starts once
    `seconds` have passed. Two kinds of lap come first and do not count: `warm_up` laps on the first round's
    last piece, and one lap on its first piece for each of THREAD_COUNTS, to find the fastest.
    """
    planned = list(islice(cycle(rounds), MAX_ROUNDS))
    warm_up_pieces = [rounds[0][-1]] * warm_up
    tuning_pieces = [rounds[0][0]] * len(THREAD_COUNTS)
    order = warm_up_pieces + tuning_pieces + list(chain(*planned))
    with ExitStack() as stack:
        pipes = {name: stack.enter_context(_start(work, order)) for name, work in contenders.items()}
        for pipe in pipes.values():  # wait until all have loaded, before any is timed
            pipe.recv()
        results = {}
        for name, pipe in pipes.items():
            for _ in range(warm_up):
                _time_lap(pipe, CORES)
            fastest_threads = min(THREAD_COUNTS, key=partial(_time_lap, pipe))
            results[name] = Times(fastest_threads, [])
        deadline = time.monotonic() + seconds
        for number, pieces in enumerate(planned):
            if number >= MIN_ROUNDS and time.monotonic() > deadline:
                break
            for times in results.values():
                times.rounds.append(0.0)
            for _ in pieces:
                for name, times in results.items():
                    times.rounds[-1] += _time_lap(pipes[name], times.threads)
    return results


def comparison(ours: Times, peer: Times) -> dict[str, Any]:
    """Return an entry of speed.json. Its `ratio` is the median over rounds of the peer's time over ours."""
    ratios = [theirs / mine for mine, theirs in zip(ours.rounds, peer.rounds, strict=True)]
    return {
        "ratio": round(statistics.median(ratios), 2),
        "spread": [round(min(ratios), 2), round(max(ratios), 2)],
        "rounds": len(ratios),
        "seconds": {
            "ours": round(statistics.median(ours.rounds), 3),
            "peer": round(statistics.median(peer.rounds), 3),
        },
        "threads": {"ours": ours.threads, "peer": peer.threads},
    }


def run_laps(work: Callable[[int], object], order: list[int], pause: Pause) -> None:
    """Act as a contender: call `work` on each piece, with a pause before each and after the last."""
    for piece in order:
        pause()
        work(piece)
    pause()


def _time_lap(pipe: Connection, threads: int) -> float:
    """Have a contender do its next piece on this many threads, and return the seconds that it took."""
    time.sleep(SETTLE_SECONDS)
    pipe.send(threads)
    return float(pipe.recv())


@contextmanager
def _start(contender: Contender, order: list[int]) -> Iterator[Connection]:
    """Start a contender's process, and yield the pipe that controls it."""
    context = multiprocessing.get_context("spawn")
    our_end, their_end = context.Pipe()
    process = context.Process(target=_serve, args=(contender, order, their_end))
    process.start()
    their_end.close()
    try:
        yield our_end
        our_end.send(STOP)
        process.join(timeout=30)
    finally:
        process.kill()


def _serve(contender: Contender, order: list[int], pipe: Connection) -> None:
    """Run a contender in its own process. At each pause, send the lap's seconds and wait for a turn."""
    import torch

    started = time.perf_counter()

    def pause() -> None:
        nonlocal started
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        pipe.send(time.perf_counter() - started)
        threads = pipe.recv()
        if threads == STOP:
            raise SystemExit
        threadpool_limits(threads)
        torch.set_num_threads(threads)
        started = time.perf_counter()

    contender(order, pause)


def seconds_taken(work: Callable[[], object]) -> float:
    """Call `work` once, and return its wall time."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of a call that is made in a new process, whose peak memory is thus the call's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_kilobytes() -> int | None:
    """Return this process's peak resident memory, or None outside Linux.

    It is read from /proc, because getrusage would include the parent's peak.
    """
    status = Path("/proc/self/status")
    if not status.exists():
        return None
    return int(re.findall(r"VmHWM:\s+(\d+)", status.read_text())[0])


def describe_machine() -> dict[str, Any]:
    """Return the processor's name, the number of cores, and the versions of the main packages."""
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    packages = {name: version(name) for name in ("torch", "transformers", "scikit-learn")}
    return {"cpu": names[0] if names else platform.machine(), "cores": CORES, "packages": packages}
