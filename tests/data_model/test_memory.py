"""The memory limit, on generated /proc and cgroup directory trees."""

import psutil
import pytest

from napari_cosmos import CosmosError
from napari_cosmos.data import memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="cgroups exist only on Linux")
MIB = 2**20
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "PROCESS_DIRECTORY", tmp_path)

    def write_cgroups(membership, mounts, files):
        """`mounts` holds (root, mount point, file system type, options)."""
        (tmp_path / "cgroup").write_text(membership)
        lines = [b"20 1 8:1 / /media/caf\xe9 rw shared:1 - ext4 /dev/sda1 rw"] + [
            f"30 20 0:26 {root} {tmp_path / point} rw shared:4 - {kind} {kind} {options}".encode()
            for root, point, kind, options in mounts
        ]
        (tmp_path / "mountinfo").write_bytes(b"\n".join(lines) + b"\n")
        for name, limit in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")

    return write_cgroups


@pytest.mark.parametrize(
    ("job_limit", "task_limit", "expected"),
    [(64 * MIB, "max", 64 * MIB), (64 * MIB, 32 * MIB, 32 * MIB), (16 * MIB, 32 * MIB, 16 * MIB)],
)
def test_memory_limit_is_lowest_of_v2_ancestors(write_cgroups, job_limit, task_limit, expected):
    scope = "system.slice/slurmstepd.scope"
    write_cgroups(
        f"0::/{scope}/job_7/step_0/user/task_0\n",
        [("/", "v2", "cgroup2", "rw")],
        {
            f"v2/{scope}/memory.max": "max",
            f"v2/{scope}/job_7/memory.max": job_limit,
            f"v2/{scope}/job_7/step_0/user/task_0/memory.max": task_limit,
            f"v2/{scope}/job_8/memory.max": MIB,
        },
    )
    assert memory.get_memory_limit() == expected
    with pytest.raises(CosmosError, match=r"needs about 1\.0 GiB"):
        memory.check_memory_limit(2**30, "The matrix")


def test_memory_limit_follows_v1_memory_controller(write_cgroups):
    write_cgroups(
        "5:memory:/slurm/uid_1/job_7/step_0\n4:cpu,cpuacct:/slurm/uid_1/job_8\n0::/init.scope\n",
        [
            ("/", "unified", "cgroup2", "rw"),
            ("/", "cpu", "cgroup", "rw,cpu,cpuacct"),
            ("/", "memory", "cgroup", "rw,memory"),
        ],
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/slurm/uid_1/job_7/memory.limit_in_bytes": 64 * MIB,
            "memory/slurm/uid_1/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/slurm/uid_1/job_8/memory.limit_in_bytes": MIB,
        },
    )
    assert memory.get_memory_limit() == 64 * MIB


@pytest.mark.parametrize(
    ("membership", "mount", "file"),
    [
        ("0::/\n", ("/", "fs", "cgroup2", "rw"), "memory.max"),
        ("5:memory:/docker/a\n", ("/docker/a", "fs", "cgroup", "memory"), "memory.limit_in_bytes"),
    ],
)
def test_memory_limit_reads_container_root(write_cgroups, membership, mount, file):
    write_cgroups(membership, [mount], {f"fs/{file}": 64 * MIB})
    assert memory.get_memory_limit() == 64 * MIB


def test_memory_limit_is_physical_memory_without_cgroup_limit(write_cgroups):
    physical_memory = psutil.virtual_memory().total
    assert memory.get_memory_limit() == physical_memory  # no /proc files
    write_cgroups(
        "0::/user.slice\n",
        [("/", "v2", "cgroup2", "rw"), ("/other", "bound", "cgroup2", "rw")],
        {"v2/user.slice/memory.max": "max", "bound/memory.max": MIB},
    )
    assert memory.get_memory_limit() == physical_memory
