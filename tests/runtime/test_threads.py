import subprocess
import sys

from threadpoolctl import threadpool_info, threadpool_limits

from braincad.runtime.threads import one_thread


def thread_counts():
    return [pool["num_threads"] for pool in threadpool_info()]


def test_the_callers_numbers_of_threads_come_back_after_the_block():
    with threadpool_limits(2):
        before = thread_counts()
        with one_thread():
            assert set(thread_counts()) <= {1}
        assert thread_counts() == before


def test_a_library_that_is_imported_later_is_limited_too():
    script = """
from threadpoolctl import threadpool_info, threadpool_limits
from braincad.runtime.threads import one_thread
with one_thread():
    import scipy.linalg
with threadpool_limits(2), one_thread():
    assert {pool["num_threads"] for pool in threadpool_info()} <= {1}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
