"""Timing contenders against each other: each in a process of its own, one lap at a time, in turns."""

import multiprocessing
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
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
THREAD_COUNTS = sorted({1, max(CORES // 2, 1), CORES})
MIN_ROUNDS, MAX_ROUNDS = 3, 7

# Called with the pieces of work to do, in order, and a function to call before each and after the last.
Contender = Callable[[list[int], Callable[[], None]], None]


@dataclass(frozen=True)
class Times:
    threads: int
    rounds: list[float]  # seconds


def race(
    contenders: Mapping[str, Contender], rounds: Sequence[Sequence[int]], seconds: float, warm_up: int = 1
) -> dict[str, Times]:
    """`rounds` lists the pieces of each round, and is repeated while there is time.

    The last piece of the first round warms each contender up, and the first finds its best thread count.
    """
    planned = list(islice(cycle(rounds), MAX_ROUNDS))
    order = [rounds[0][-1]] * warm_up + [rounds[0][0]] * len(THREAD_COUNTS) + list(chain(*planned))
    with ExitStack() as stack:
        pipes = {name: stack.enter_context(_started(run, order)) for name, run in contenders.items()}
        for pipe in pipes.values():  # all have loaded before any is timed
            pipe.recv()
        results = {}
        for name, pipe in pipes.items():
            for _ in range(warm_up):
                _lap(pipe, CORES)
            results[name] = Times(min(THREAD_COUNTS, key=partial(_lap, pipe)), [])
        deadline = time.monotonic() + seconds
        for number, pieces in enumerate(planned):
            if number >= MIN_ROUNDS and time.monotonic() > deadline:
                break
            turns = [
                {name: _lap(pipe, results[name].threads) for name, pipe in pipes.items()} for _ in pieces
            ]
            for name, times in results.items():
                times.rounds.append(sum(turn[name] for turn in turns))
    return results


def comparison(ours: Times, peer: Times) -> dict[str, Any]:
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


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_kilobytes() -> int | None:
    """Where Linux tells it. getrusage would include the parent's."""
    status = Path("/proc/self/status")
    return int(re.findall(r"VmHWM:\s+(\d+)", status.read_text())[0]) if status.exists() else None


def looped(work: Callable[[int], object], order: list[int], pause: Callable[[], None]) -> None:
    for piece in order:
        pause()
        work(piece)
    pause()


def _lap(pipe: Connection, threads: int) -> float:
    time.sleep(0.15)  # the last contender's idle threads spin for a moment
    pipe.send(threads)
    return float(pipe.recv())


@contextmanager
def _started(contender: Contender, order: list[int]) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=_serve, args=(contender, order, far))
    process.start()
    far.close()
    try:
        yield near
        near.send(0)
        process.join(30)
    finally:
        process.kill()


def _serve(contender: Contender, order: list[int], pipe: Connection) -> None:
    import torch

    started = time.perf_counter()

    def pause() -> None:
        nonlocal started
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        pipe.send(time.perf_counter() - started)
        if not (threads := pipe.recv()):
            raise SystemExit
        threadpool_limits(threads)
        torch.set_num_threads(threads)
        started = time.perf_counter()

    contender(order, pause)


def machine() -> dict[str, Any]:
    details = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", details.read_text()) if details.exists() else []
    packages = {name: version(name) for name in ("torch", "transformers", "scikit-learn")}
    return {"cpu": names[0] if names else platform.machine(), "cores": CORES, "packages": packages}
