"""Run tasks on a Dask cluster whose workers see the same scans and the same cache folder.

Large arrays reach the workers as files in that folder. joblib's Dask backend would either send a
copy with every task, or scatter one copy, which is lost when the worker that holds it dies.
"""

import io
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from braincad.errors import InputError
from braincad.runtime.cache import Cache
from braincad.runtime.output import scratch_folder, writing_to
from braincad.runtime.progress import say

_MIN_SHARED_BYTES = 2**20  # arrays of this size go through a file, once for all tasks
# The path of each saved array, by its id. The array is kept too, so that no other takes its id.
_SavedArrays = dict[int, tuple[str, np.ndarray]]

current_client: ContextVar[Any] = ContextVar("dask_client", default=None)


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
    token = current_client.set(client)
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
        current_client.reset(token)
        client.close()


def map_on_cluster(client: Any, work: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[Any]:
    """Yield `work(task)` for each task in order, from the workers of a Dask `client`.

    No task depends on what a worker holds, so Dask can rerun those of a worker that dies.
    """
    cache = Cache()
    with scratch_folder(cache.folder) as folder:
        saved: _SavedArrays = {}
        payloads = (_pickle((work, task), folder, saved) for task in tasks)
        futures = deque(client.submit(_run, each, cache.folder, pure=False) for each in payloads)
        try:
            while futures:
                yield futures.popleft().result()
        finally:
            client.cancel(list(futures))


def _pickle(job: object, folder: Path, saved: _SavedArrays) -> bytes:
    """Pickle a job, with each large array replaced by the path of its file in `folder`."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if not isinstance(value, np.ndarray) or value.nbytes < _MIN_SHARED_BYTES:
                return None
            if id(value) not in saved:
                path = folder / f"{len(saved)}.npy"
                with writing_to(folder):
                    np.save(path, value, allow_pickle=False)
                saved[id(value)] = str(path), value
            return saved[id(value)][0]

    payload = io.BytesIO()
    Pickler(payload).dump(job)
    return payload.getvalue()


class _Unpickler(pickle.Unpickler):
    """Undoes `_pickle`, mapping each large array from its file."""

    def persistent_load(self, path: str) -> np.ndarray:
        return np.load(path, mmap_mode="r")


def _run(payload: bytes, cache: Path) -> Any:
    """Run one pickled job on a worker, with the client's cache and one BLAS thread."""
    if not cache.is_dir():
        raise InputError(
            f"A worker cannot see the cache, {cache}. Set BRAINCAD_CACHE to a folder that all "
            "the machines share."
        )
    work, task = _Unpickler(io.BytesIO(payload)).load()
    with Cache(cache).in_use(), threadpool_limits(1):
        return work(task)
