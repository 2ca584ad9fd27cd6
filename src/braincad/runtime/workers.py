"""The one `map` through which all parallel work runs."""

import importlib
import math
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import joblib
import psutil
from threadpoolctl import threadpool_limits

from braincad.runtime.cache import Cache
from braincad.runtime.cluster import current_client, map_on_cluster
from braincad.runtime.progress import track

Task = TypeVar("Task")
Result = TypeVar("Result")

_WORTH_WORKERS = 2.0  # seconds of work; less is done before workers would have loaded what it needs


def cores(jobs: int | None) -> int:
    return jobs or joblib.cpu_count()


def map_tasks(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    jobs: int | None,
    title: str | None = None,
) -> Iterator[Result]:
    """Yield `work(task)` for each task in order, from `jobs` processes (None: one a core).

    Inside `use_scheduler`, the cluster takes their place. Each task gets one BLAS thread, so that
    its sums do not depend on the number of processes.
    """
    if len(tasks) < 2:
        jobs, title = 1, None
    if jobs != 1 and (client := current_client.get()):
        yield from track(map_on_cluster(client, work, tasks), title, len(tasks))
        return
    with threadpool_limits(1):
        yield from track(_start(work, tasks, jobs), title, len(tasks))


def _start(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int | None
) -> Iterator[Result]:
    # joblib renews a worker whose memory has grown, which loses no task and needs no warning.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    with joblib.parallel_config(
        "loky", inner_max_num_threads=1, initializer=_end_with, initargs=(os.getpid(),)
    ):
        parallel = joblib.Parallel(cores(jobs), return_as="generator")
        cache = Cache()
        return parallel(joblib.delayed(_run)(cache, work, task) for task in tasks)


def _run(cache: Cache, work: Callable[[Task], Result], task: Task) -> Result:
    cache.adopt()
    return work(task)


def _end_with(parent: int) -> None:
    """Left alone, the worker of a run that was killed would hold its memory for ever."""
    first = os.getppid()

    def watch() -> None:
        while os.getppid() == first and psutil.pid_exists(parent):  # the second is for Windows
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def starting_workers(module: str, *, jobs: int | None) -> Iterator[None]:
    """While this block runs on one core, the workers start on the others and import `module`."""
    count = 0 if jobs == 1 or current_client.get() else cores(jobs)
    started = _start(_import, [module] * count, jobs) if count else ()
    try:
        yield
    finally:
        list(started)


def _import(module: str) -> None:
    importlib.import_module(module)


def map_batches(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    size: int,
    jobs: int | None,
    title: str | None = None,
) -> Iterator[Result]:
    """`map_tasks` for tasks so quick that a worker should take `size` of them at a time."""
    batches = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    for results in map_tasks(partial(_each, work), batches, jobs=jobs, title=title):
        yield from results


def map_if_slow(
    work: Callable[[Task], Result], tasks: Sequence[Task], *, jobs: int | None, title: str
) -> Iterator[Result]:
    """`map_batches` for a few tasks of unknown cost. The first two, done here, tell that cost."""
    first, rest, quickest = tasks[:2], tasks[2:], math.inf
    for task in first:
        started = time.perf_counter()
        [result] = map_tasks(work, [task], jobs=1)
        quickest = min(quickest, time.perf_counter() - started)
        yield result
    slow = quickest * len(rest) > _WORTH_WORKERS
    size = max(1, min(8, len(rest) // 8)) if slow else max(1, len(rest))
    yield from map_batches(work, rest, size=size, jobs=jobs, title=title)


def map_threads(
    work: Callable[[Task], Result], tasks: Iterable[Task], *, threads: int
) -> Iterator[Result]:
    """For the parts of one fit, which share its arrays."""
    if threads == 1:
        yield from map(work, tasks)
        return
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        # Stages silence these themselves, but one thread's filters undo another's.
        warnings.filterwarnings("ignore", "(FastICA did not|Liblinear failed to) converge")
        yield from pool.map(work, tasks)


def _each(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    return [work(task) for task in tasks]
