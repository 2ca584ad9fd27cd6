"""Time a command as a whole process, with the peak memory of it and its workers."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def cold_cache():
    """A scratch folder, in which braincad's cache starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BRAINCAD_CACHE"] = str(Path(folder, "cache"))
        yield Path(folder)


def run_python(*arguments):
    """Seconds, peak GB of resident memory summed over the processes, and stdout."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.2)
        seconds = time.perf_counter() - started
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return seconds, peak / 1e9, output.read()


def run_braincad(*arguments):
    return run_python("-m", "braincad", *arguments, "--quiet")
