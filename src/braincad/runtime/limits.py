"""How much memory and how many cores this process may use.

The machine may have far more of both than a container or a SLURM job is granted. Containers are
limited by Linux's control groups, version 1 or 2, and a group is bound by all those above it.
SLURM's grant is read from its variables, since not every cluster enforces it by a control group.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import joblib
import psutil

_PROC = Path("/proc/self")
_SLURM_UNITS = {"K": 2**10, "": 2**20, "M": 2**20, "G": 2**30, "T": 2**40}


class MemoryLimit(NamedTuple):
    """One bound on this process's memory, in bytes."""

    total: float
    whose: str  # Such as "this container", for messages.
    used_by_others: float = 0  # What other processes hold of it, and the kernel cannot take back.

    @property
    def available(self) -> float:
        return max(0, self.total - self.used_by_others)

    def __str__(self) -> str:
        text, taken = f"{self.whose} has {self.total / 1e9:.1f}", self.used_by_others / 1e9
        if taken >= 0.1:
            text += f", of which other processes hold {taken:.1f} (a lower --jobs may free some)"
        return text


def available_memory() -> MemoryLimit:
    """Find the limit that leaves this process the least memory."""
    return min(_memory_limits(), key=lambda limit: limit.available)


def total_memory() -> float:
    """Count the bytes that this process and its workers may use together."""
    return min(limit.total for limit in _memory_limits())


def available_cores() -> int:
    """Count the cores that this process may keep busy, where part of a core counts as one."""
    granted = _slurm_count("SLURM_CPUS_PER_TASK") or _slurm_count("SLURM_CPUS_ON_NODE")
    # joblib knows the cores that the process is pinned to, but only the topmost group's quota.
    return math.ceil(min(joblib.cpu_count(), granted or math.inf, *_cpu_quotas()))


def _memory_limits() -> Iterator[MemoryLimit]:
    machine = psutil.virtual_memory().total
    yield MemoryLimit(machine, "this machine")
    per_node, per_core = _slurm_bytes("SLURM_MEM_PER_NODE"), _slurm_bytes("SLURM_MEM_PER_CPU")
    n_cores = _slurm_count("SLURM_CPUS_ON_NODE") or _slurm_count("SLURM_CPUS_PER_TASK")
    if granted := per_node or per_core * n_cores:  # A grant of 0 means the whole node.
        yield MemoryLimit(granted, "this SLURM job")
    for group in _groups("memory"):
        with suppress(OSError, ValueError):  # A group with no limit says "max", or has no file.
            total, used = _group_memory(group)
            if total < machine:
                own = psutil.Process().memory_info()
                others = max(0, used - (own.rss - getattr(own, "shared", 0)))
                whose = "this SLURM job" if "SLURM_JOB_ID" in os.environ else "this container"
                yield MemoryLimit(total, whose, others)


def _group_memory(group: Path) -> tuple[int, int]:
    """Read a group's limit, and its use less the cached files that the kernel would drop."""
    is_v2 = (group / "memory.max").exists()
    total = int((group / ("memory.max" if is_v2 else "memory.limit_in_bytes")).read_text())
    try:
        used = int((group / ("memory.current" if is_v2 else "memory.usage_in_bytes")).read_text())
        lines = (group / "memory.stat").read_text().splitlines()
    except OSError:  # Some sandboxes give only the limit.
        return total, 0
    counts = {name: int(count) for name, count in map(str.split, lines)}
    prefix = "" if is_v2 else "total_"  # Version 1 counts the groups below under these names.
    names = "active_file", "inactive_file", "slab_reclaimable"
    reclaimable = sum(counts.get(prefix + name, 0) for name in names)
    # Version 1 also tells the limit of the groups above, which a container may hide.
    return min(total, counts.get("hierarchical_memory_limit", total)), used - reclaimable


def _cpu_quotas() -> Iterator[float]:
    """Yield the quota, in cores, of each group that has one."""
    for group in _groups("cpu"):
        with suppress(OSError, ValueError):  # A group with no quota says "max" or -1.
            is_v2 = (group / "cpu.max").exists()
            files = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            quota, period = (int(n) for name in files for n in (group / name).read_text().split())
            if quota > 0:
                yield quota / period


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and of those above it, if it has any."""
    try:
        memberships = os.fsdecode((_PROC / "cgroup").read_bytes()).splitlines()
        mounts = os.fsdecode((_PROC / "mountinfo").read_bytes()).splitlines()
    except OSError:  # This is not Linux.
        return
    paths = {}  # By the type of file system, of which version 2's line names no controller.
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for mount in mounts:
        place, _, source = mount.partition(" - ")
        kind, options = source.split(" ")[0], source.split(" ")[-1].split(",")
        if kind in paths and (kind == "cgroup2" or controller in options):
            # A container may have only its own part of the tree mounted, which starts at `root`.
            root, folder = place.split(" ")[3:5]
            inside = paths[kind].is_relative_to(root) and ".." not in paths[kind].parts
            own = paths[kind].relative_to(root) if inside else PurePosixPath()
            yield from (Path(folder, each) for each in (own, *own.parents))


def _slurm_count(variable: str) -> int:
    """Read a number from the environment, or give 0 if there is none."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _slurm_bytes(variable: str) -> int:
    """Read an amount of memory, in megabytes unless it has a unit, or give 0 if there is none."""
    amount = re.fullmatch(r"(\d+)([KMGT]?)B?", os.environ.get(variable, "").upper())
    return int(amount[1]) * _SLURM_UNITS[amount[2]] if amount else 0
