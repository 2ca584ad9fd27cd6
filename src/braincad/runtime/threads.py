"""Holds BLAS and OpenMP to one thread, so that sums do not depend on the number of cores."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


def one_thread(user_api: str | None = None) -> AbstractContextManager[object]:
    """Limit both kinds of library, or only "blas" or "openmp", for the length of a `with` block."""
    return _loaded_pools(len(sys.modules)).limit(limits=1, user_api=user_api)


@lru_cache(maxsize=1)
def _loaded_pools(n_modules: int) -> ThreadpoolController:
    """Find the libraries. That takes longer than a small fit, and only an import adds one."""
    return ThreadpoolController()
