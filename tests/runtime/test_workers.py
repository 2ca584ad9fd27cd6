import os
import warnings

import numpy as np

from braincad.runtime import workers
from braincad.runtime.cache import Cache
from braincad.runtime.workers import map_tasks, map_threads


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
