"""The one `map` through which all parallel work runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib
from threadpoolctl import threadpool_limits

from braincad.runtime.progress import track

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_tasks(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    jobs: int | None,
    title: str | None = None,
) -> Iterator[Result]:
    """Yield `work(task)` for each task in order, from `jobs` processes (None: one a core).

    Each task gets one BLAS thread, so that its sums do not depend on the number of processes.
    """
    jobs = 1 if len(tasks) < 2 else jobs or joblib.cpu_count()
    with threadpool_limits(1), joblib.parallel_config("loky", inner_max_num_threads=1):
        results = joblib.Parallel(jobs, return_as="generator")(map(joblib.delayed(work), tasks))
        yield from track(results, title, len(tasks))
