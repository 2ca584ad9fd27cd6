"""Limits are read from mock control groups and SLURM variables, on a mock machine."""

import os
from types import SimpleNamespace

import pytest

from braincad.runtime import limits
from braincad.runtime.limits import available_cores, available_memory, total_memory
from braincad.runtime.workers import cores

GB = 2**30
UNLIMITED_V1 = 9223372036854771712


@pytest.fixture(autouse=True)
def _large_machine(tmp_path, monkeypatch):
    """It has 64 cores and 256 GB, of which this process holds 1 beside its mapped files."""
    own = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=3 * GB, shared=2 * GB))
    monkeypatch.setattr("psutil.Process", lambda: own)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=256 * GB))
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(limits, "_PROC", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def mount(tmp_path):
    """Mount a tree of groups, of version 1 if it has `controllers`, with this process in `own`."""

    def write(own, groups, controllers="", root="/"):
        folder = tmp_path / (controllers or "unified")
        source = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw"
        with (tmp_path / "cgroup").open("a") as file:
            print(f"{4 if controllers else 0}:{controllers}:{own}", file=file)
        with (tmp_path / "mountinfo").open("a") as file:
            print("22 1 8:1 / / rw - ext4 /dev/sda1 rw", file=file)
            print(f"40 36 0:36 {root} {folder} rw shared:9 - {source}", file=file)
        for group, files in groups.items():
            (folder / group).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (folder / group / name).write_text(f"{content}\n")

    return write


def v2(limit, used=0, stat="anon 0"):
    return {"memory.max": limit, "memory.current": used, "memory.stat": stat}


def v1(limit, used=0, stat="rss 0"):
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


def test_without_control_groups_the_machine_is_the_limit():
    assert available_memory() == (256 * GB, "this machine", 0)
    assert cores(None) == 64


def test_groups_without_limits_leave_the_whole_machine(mount):
    mount("/a", {"a": v2("max", 200 * GB) | {"cpu.max": "max 100000"}})
    mount("/a", {"a": v1(UNLIMITED_V1, 200 * GB)}, "memory")
    mount("/a", {"a": {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}}, "cpu,cpuacct")
    assert available_memory().available == 256 * GB and cores(None) == 64


@pytest.mark.parametrize(("files", "controllers"), [(v2, ""), (v1, "memory")])
def test_the_tightest_of_nested_groups_counts(mount, files, controllers):
    tree = {
        "job": files(4 * GB),
        "job/step": files(16 * GB),
        "job/step/task": {},
        "other": files(1),
    }
    mount("/job/step/task", tree, controllers)
    assert available_memory() == (4 * GB, "this container", 0)


@pytest.mark.parametrize(
    ("files", "controllers", "stat"),
    [
        (v2, "", f"file {6 * GB}\nshmem {GB}\nactive_file {GB}\ninactive_file {4 * GB}"),
        (v1, "memory", f"inactive_file 7\ntotal_active_file {GB}\ntotal_inactive_file {4 * GB}"),
    ],
)
def test_neither_cached_files_nor_our_own_memory_count_as_taken(mount, files, controllers, stat):
    mount("/", {".": files(8 * GB, 8 * GB, stat)}, controllers)
    assert (total_memory(), available_memory().available) == (8 * GB, 6 * GB)


def test_a_crowded_group_above_can_leave_less_than_a_smaller_one(mount):
    mount("/pod/app", {"pod": v2(16 * GB, 15 * GB), "pod/app": v2(8 * GB, GB)})
    assert (total_memory(), available_memory().available) == (8 * GB, 2 * GB)
    assert "container has 17.2, of which other processes hold 15.0" in str(available_memory())


@pytest.mark.parametrize(
    ("own", "root"), [("/docker/1", "/docker/1"), ("/../x", "/"), ("/x", "/y")]
)
def test_a_container_that_sees_only_its_own_group(mount, own, root):
    mount(own, {".": v1(2 * GB)}, "memory", root)
    assert total_memory() == 2 * GB


def test_version_1_tells_of_a_hidden_group_above(mount):
    mount("/", {".": v1(UNLIMITED_V1, 0, f"hierarchical_memory_limit {3 * GB}")}, "memory")
    assert total_memory() == 3 * GB


def test_a_limit_counts_though_the_use_is_unknown(mount):
    mount("/", {".": {"memory.limit_in_bytes": GB}}, "memory")
    assert available_memory().available == GB


def test_a_quota_above_our_group_is_rounded_up(mount):
    mount("/a/b", {"a": {"cpu.max": "250000 100000"}, "a/b": {"cpu.max": "max 100000"}})
    assert available_cores() == 3
    mount("/a/b", {"a": {"cpu.cfs_quota_us": 5000, "cpu.cfs_period_us": 10000}}, "cpu,cpuacct")
    assert available_cores() == 1


@pytest.mark.parametrize(
    ("variables", "gigabytes", "n_cores"),
    [
        ({"MEM_PER_NODE": "8192", "CPUS_ON_NODE": "4"}, 8, 4),
        ({"MEM_PER_NODE": "8G"}, 8, 64),
        ({"MEM_PER_NODE": "0"}, 256, 64),
        ({"MEM_PER_CPU": "2048", "CPUS_PER_TASK": "3"}, 6, 3),
        ({"MEM_PER_CPU": "2048", "CPUS_PER_TASK": "3", "CPUS_ON_NODE": "6"}, 12, 3),
        ({"MEM_PER_CPU": "2048"}, 256, 64),
        ({"MEM_PER_NODE": "lots", "CPUS_PER_TASK": ""}, 256, 64),
    ],
)
def test_slurms_grant_counts_without_a_control_group(monkeypatch, variables, gigabytes, n_cores):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert available_memory().available == gigabytes * GB
    assert ("SLURM" in available_memory().whose) == (gigabytes < 256)
    assert available_cores() == n_cores


@pytest.mark.parametrize(("limit", "workers"), [(4 * GB, 4), (GB // 2, 1)])
def test_only_the_default_number_of_workers_follows_the_memory(mount, limit, workers):
    mount("/", {".": v2(limit, limit)})
    assert (cores(None), cores(16)) == (workers, 16)
