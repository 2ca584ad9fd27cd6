from numba.core import caching

from braincad.runtime.compiled import kernel


def test_a_kernel_runs_where_numba_has_no_folder_for_its_cache(monkeypatch):
    def read_only(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    assert kernel(lambda x: x + 1)(1) == 2
