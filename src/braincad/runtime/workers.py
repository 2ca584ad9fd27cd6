"""Parallel maps over processes, threads or a cluster. All parallel work goes through them."""

import gc
import importlib
import io
import math
import os
import pickle
import re
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import joblib
import numpy as np
import psutil

from braincad.errors import InputError
from braincad.runtime.cache import Cache
from braincad.runtime.limits import available_cores, total_memory
from braincad.runtime.output import scratch_folder, writing_to
from braincad.runtime.progress import say, track
from braincad.runtime.threads import one_thread

Task = TypeVar("Task")
Result = TypeVar("Result")

# Less work than this is done here before workers would have imported what it needs.
_MIN_PARALLEL_SECONDS = 2.0
_MAX_BATCH_SIZE = 8  # For slow tasks, so that the workers finish at about the same time.
_MAX_THREADS = 2  # More would wait for each other's turns in Python.
_WORKER_BYTES = 10**9  # A worker with its libraries, and a volume or a fold of a usual size.
_MIN_SHARED_BYTES = 2**20  # Arrays of this size reach a cluster as files, once for all tasks.

_dask_client: ContextVar[Any] = ContextVar("dask_client", default=None)


def cores(jobs: int | None) -> int:
    """Return the number of workers that `jobs` asks for.

    None means one for each core that may be used, or fewer if the memory would not hold them. As
    in scikit-learn, so does -1, and -2 means one fewer.
    """
    if jobs and jobs > 0:
        return jobs
    most = min(available_cores(), int(total_memory() // _WORKER_BYTES))
    return max(1, most + 1 + (jobs or -1))


def map_tasks(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    jobs: int | None,
    title: str | None = None,
    frees_gil: bool = False,
) -> Iterator[Result]:
    """Yield `work(task)` for each task in order, from `jobs` processes (None: one for each core).

    Inside `use_scheduler`, the cluster takes their place. Each task gets one BLAS thread, so that
    its sums do not depend on the number of processes. Work that `frees_gil` for most of its time
    runs on threads if the cores are few, which spares each a copy of the libraries.
    """
    if len(tasks) < 2:
        jobs, title = 1, None
    if jobs != 1 and (client := _dask_client.get()):
        yield from track(_map_on_cluster(client, work, tasks), title, len(tasks))
        return
    _reuse_freed_memory()
    with one_thread(), _ignoring_worker_restarts():
        if frees_gil and cores(jobs) <= _MAX_THREADS:
            results = map_threads(work, tasks, threads=cores(jobs))
        else:
            results = _start(work, tasks, jobs)
        yield from track(results, title, len(tasks))


def _start(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int | None
) -> Iterator[Result]:
    """Hand the tasks to joblib's worker processes, and return an iterator over the results."""
    with joblib.parallel_config(
        "loky", inner_max_num_threads=1, initializer=_set_up_worker, initargs=(os.getpid(),)
    ):
        parallel = joblib.Parallel(cores(jobs), return_as="generator")
        cache = Cache()
        return parallel(joblib.delayed(_run)(cache, work, task) for task in tasks)


@contextmanager
def _ignoring_worker_restarts() -> Iterator[None]:
    """Hide joblib's warning that it replaced a worker whose memory had grown, which loses no task.

    The block spans a generator's life, so `catch_warnings` would also undo the filters that the
    caller sets between two results. Only this one filter is removed.
    """
    entry = ("ignore", re.compile("A worker stopped while some jobs"), UserWarning, None, 0)
    filters = cast(list[object], warnings.filters)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # The caller may have reset the filters.
            filters.remove(entry)


def _run(cache: Cache, work: Callable[[Task], Result], task: Task) -> Result:
    with cache.in_use():
        return work(task)


def _set_up_worker(parent: int) -> None:
    gc.set_threshold(100_000)  # As in the command itself: see `cli.main`.
    _reuse_freed_memory()
    _exit_with_parent(parent)


def _reuse_freed_memory() -> None:
    """Have glibc's allocator keep the memory of temporary arrays, and not fetch it for each scan.

    It hands free memory back to the system only beyond twice the largest block that was ever
    freed, up to 32 MB: see the dynamic mmap threshold in mallopt(3). This block is never touched.
    """
    np.empty(30 * 2**20, np.uint8)


def _exit_with_parent(parent: int) -> None:
    """End this worker when its run is killed, or it would hold its memory for ever."""
    first_parent = os.getppid()

    def watch() -> None:
        # On Windows an orphan keeps its parent's id, hence the second condition.
        while os.getppid() == first_parent and psutil.pid_exists(parent):
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def starting_workers(module: str, *, jobs: int | None) -> Iterator[None]:
    """Start the workers and have them import `module`, while this block runs on one core."""
    count = 0 if jobs == 1 or _dask_client.get() else cores(jobs)
    with _ignoring_worker_restarts():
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
    """Map like `map_tasks`, for tasks so quick that a worker should take `size` at a time."""
    batches = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    for results in map_tasks(partial(_run_batch, work), batches, jobs=jobs, title=title):
        yield from results


def _run_batch(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    return [work(task) for task in tasks]


def map_if_slow(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    jobs: int | None,
    title: str,
    thread_safe: bool = False,
) -> Iterator[Result]:
    """Map tasks of unknown cost, on workers only if the first two, run here, prove slow.

    Otherwise the rest run here too, and on threads if the work is `thread_safe`.
    """
    first, rest, quickest = tasks[:2], tasks[2:], math.inf
    for task in first:
        started = time.perf_counter()
        [result] = map_tasks(work, [task], jobs=1)
        quickest = min(quickest, time.perf_counter() - started)
        yield result
    if quickest * len(rest) > _MIN_PARALLEL_SECONDS:
        size = max(1, min(_MAX_BATCH_SIZE, len(rest) // _MAX_BATCH_SIZE))
        yield from map_batches(work, rest, size=size, jobs=jobs, title=title)
        return
    threads = min(cores(jobs), _MAX_THREADS) if thread_safe else 1
    with one_thread():
        results = list(map_threads(work, rest, threads=threads))
    yield from results


def map_threads(
    work: Callable[[Task], Result], tasks: Iterable[Task], *, threads: int
) -> Iterator[Result]:
    """Yield `work(task)` in order from threads, for the parts of one fit that share its arrays."""
    if threads == 1:
        yield from map(work, tasks)
        return
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        # Stages silence these themselves, but one thread's filters undo another's.
        warnings.filterwarnings("ignore", "(FastICA did not|Liblinear failed to) converge")
        yield from pool.map(partial(_run, Cache(), work), tasks)


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Compute the features and folds inside this block on a Dask cluster.

    Parameters
    ----------
    address
        The scheduler's address, such as ``tcp://host:8786``, or None to compute locally. Its
        workers must see the scans and the cache folder at the same paths as this process.

    Raises
    ------
    InputError
        If Dask is not installed, or the scheduler does not answer or is lost.
    """
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. In a clone, run: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Check the address, and that it is running."
        ) from error
    token = _dask_client.set(client)
    try:
        if not client.nthreads():
            say(f"The scheduler at {address} has no workers yet. The run will wait for one.")
        yield
    except KilledWorker as error:
        raise BrokenExecutor(str(error)) from error
    except CancelledError as error:
        raise InputError(
            f"The scheduler at {address} was lost. Start it again, and the run will resume."
        ) from error
    finally:
        _dask_client.reset(token)
        client.close()


def _map_on_cluster(client: Any, work: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[Any]:
    """Yield `work(task)` for each task in order, from the workers of a Dask `client`.

    Large arrays reach the workers as files in the cache's folder, so Dask can rerun the tasks of a
    worker that dies. joblib's Dask backend would either send a copy with every task, or scatter
    one copy, which is lost with the worker that holds it.
    """
    cache = Cache()
    with scratch_folder(cache.folder) as folder:
        payloads = _pickle_jobs(((work, task) for task in tasks), folder)
        futures = deque(
            client.submit(_run_pickled, payload, cache.folder, pure=False) for payload in payloads
        )
        try:
            while futures:
                yield futures.popleft().result()
        finally:
            client.cancel(list(futures))


def _pickle_jobs(jobs: Iterable[object], folder: Path) -> Iterator[bytes]:
    """Pickle each job, with each large array replaced by the path of its file in `folder`."""
    import cloudpickle

    saved: dict[int, np.ndarray] = {}  # Each array is kept, so that no other takes its id.

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if not isinstance(value, np.ndarray) or value.nbytes < _MIN_SHARED_BYTES:
                return None
            path = folder / f"{id(value)}.npy"
            if id(value) not in saved:
                with writing_to(folder):
                    np.save(path, value, allow_pickle=False)
                saved[id(value)] = value
            return str(path)

    for job in jobs:
        payload = io.BytesIO()
        Pickler(payload).dump(job)
        yield payload.getvalue()


class _Unpickler(pickle.Unpickler):
    """Undoes `_pickle_jobs`, mapping each large array from its file."""

    def persistent_load(self, path: str) -> np.ndarray:
        return np.load(path, mmap_mode="r")


def _run_pickled(payload: bytes, cache: Path) -> Any:
    """Run one pickled job on a worker, with the client's cache and one BLAS thread."""
    if not cache.is_dir():
        raise InputError(
            f"A worker cannot see the cache, {cache}. Set BRAINCAD_CACHE to a folder that all "
            "the machines share."
        )
    work, task = _Unpickler(io.BytesIO(payload)).load()
    with Cache(cache).in_use(), one_thread():
        return work(task)
