import math
import os
import threading
import warnings

import numpy as np
import pytest

from braincad.runtime import workers
from braincad.runtime.cache import Cache
from braincad.runtime.workers import map_if_slow, map_tasks, map_threads


def test_workers_and_their_threads_use_the_callers_cache_without_changing_the_environment(tmp_path):
    def work(_):
        folders = set(map_threads(lambda _: Cache().folder, range(2), threads=2))
        return folders, os.environ.get("BRAINCAD_CACHE")

    before = Cache()
    with Cache(tmp_path).in_use():
        results = list(map_tasks(work, range(2), jobs=2))
    assert Cache() == before
    for folders, variable in results:
        assert folders == {tmp_path}
        assert variable != str(tmp_path)


def test_a_map_leaves_only_the_callers_warning_filters():
    before = list(warnings.filters)
    for _ in map_tasks(abs, [1, 2], jobs=1):
        warnings.filterwarnings("ignore", "the caller's own")
    assert warnings.filters[1:] == before
    assert warnings.filters[0][1].pattern == "the caller's own"


def test_a_large_array_reaches_a_cluster_as_one_file_for_all_its_tasks(tmp_path):
    shared = np.ones(2**18)
    jobs = ((sum, [shared, np.full(2**18, number)]) for number in range(3))
    payloads = list(workers._pickle_jobs(jobs, tmp_path))
    assert len(list(tmp_path.glob("*.npy"))) == 4 and max(map(len, payloads)) < 1000
    assert [workers._run_pickled(payload, tmp_path)[0] for payload in payloads] == [1, 2, 3]


@pytest.mark.parametrize("thread_safe", [False, True])
def test_quick_tasks_stay_in_this_process_and_get_threads_only_if_safe(monkeypatch, thread_safe):
    monkeypatch.setattr(workers, "_MIN_PARALLEL_SECONDS", math.inf)

    def work(task):
        return task, os.getpid(), threading.current_thread()

    results = map_if_slow(work, range(9), jobs=2, title="", thread_safe=thread_safe)
    tasks, processes, threads = zip(*results, strict=True)
    assert tasks == tuple(range(9)) and set(processes) == {os.getpid()}
    assert (set(threads) != {threading.current_thread()}) == thread_safe


def test_negative_jobs_count_back_from_all_the_cores(monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 4)
    monkeypatch.setattr(workers, "total_memory", lambda: 64e9)
    assert [workers.cores(jobs) for jobs in (None, -1, -2, -9, 6)] == [4, 4, 3, 1, 6]
