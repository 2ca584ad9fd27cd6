import os
import warnings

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
