"""Run tasks on a Dask cluster whose workers see the same scans and the same cache folder."""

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

_SHARED_BYTES = 2**20  # larger arrays go through a file, once for all tasks
_Saved = dict[int, tuple[str, np.ndarray]]  # by id; each array is kept, lest another take its id

current_client: ContextVar[Any] = ContextVar("dask_client", default=None)


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Inside this block, features and folds are computed by the Dask scheduler at `address`."""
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
    """No task depends on what a worker holds, so Dask can rerun those of a worker that dies."""
    cache = Cache()
    with scratch_folder(cache.folder) as folder:
        saved: _Saved = {}
        payloads = (_pack((work, task), folder, saved) for task in tasks)
        futures = deque(client.submit(_run, each, cache.folder, pure=False) for each in payloads)
        try:
            while futures:
                yield futures.popleft().result()
        finally:
            client.cancel(list(futures))


def _pack(job: object, folder: Path, saved: _Saved) -> bytes:
    import cloudpickle

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if not isinstance(value, np.ndarray) or value.nbytes < _SHARED_BYTES:
                return None
            if id(value) not in saved:
                saved[id(value)] = str(folder / f"{len(saved)}.npy"), value
                with writing_to(folder):
                    np.save(saved[id(value)][0], value, allow_pickle=False)
            return saved[id(value)][0]

    payload = io.BytesIO()
    Packer(payload).dump(job)
    return payload.getvalue()


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, path: str) -> np.ndarray:
        return np.load(path, mmap_mode="r")


def _run(payload: bytes, cache: Path) -> Any:
    if not cache.is_dir():
        raise InputError(
            f"A worker cannot see the cache, {cache}. Set BRAINCAD_CACHE to a folder that all "
            "the machines share."
        )
    Cache(cache).adopt()
    work, task = _Unpacker(io.BytesIO(payload)).load()
    with threadpool_limits(1):
        return work(task)
