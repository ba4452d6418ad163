"""Clocks and memory gauges."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

CORES = os.cpu_count() or 1
# A call this slow is timed once: warming up changes little, and repeats would take minutes.
SLOW_SECONDS = 4


class Workload(NamedTuple):
    call: Callable[[], Any]
    # The worst lane's excess over its optimum, or else the distance from an independent answer.
    error: Callable[[], float]
    peers: dict[str, Callable[[], float | None]]


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_seconds(call: Callable[[], Any], first: float | None = None) -> float:
    """The median of the calls after the first."""
    if first is None and (first := seconds(call)) > SLOW_SECONDS:
        return first
    times = [seconds(call)]
    times += [seconds(call) for _ in range(int(np.clip(2 / times[0], 2, 50)))]
    return float(np.median(times))


def best_threads(call: Callable[[int], Any], jobs: bool = True, timer=warm_seconds) -> float:
    """The time of `call(jobs)` with the cores given to BLAS or to jobs, whichever is faster."""
    times = []
    for count, threads in ((CORES if jobs else 1, 1), (1, CORES)):
        with threadpool_limits(threads):
            times.append(timer(lambda count=count: call(count)))
    return min(times)


def _status_megabytes(field: str) -> float:
    match = re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) / 1000


def peak_gauge() -> Callable[[], float]:
    """Returns a function that gives the peak resident megabytes added since now. Needs Linux."""
    if not Path("/proc/self/clear_refs").exists():
        return lambda: float("nan")
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_megabytes("VmRSS")
    return lambda: _status_megabytes("VmHWM") - before
