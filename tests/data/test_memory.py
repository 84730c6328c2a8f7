import subprocess
import sys

import psutil
import pytest

from ipy_agent.data import free_memory
from ipy_agent.data.memory import cgroup_room


def room(folder, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return list(cgroup_room(folder / "membership", folder))


def test_a_limit_on_a_parent_group_counts_and_cache_is_free(tmp_path):
    files = {
        "hub/me/memory.max": "max\n",
        "hub/me/memory.current": "100\n",
        "hub/memory.max": "1000\n",
        "hub/memory.current": "700\n",
        "hub/memory.stat": "anon 500\ninactive_file 150\n",
    }
    assert room(tmp_path, "0::/hub/me\n", files) == [450]


def test_a_version_1_container_sees_its_own_group_at_the_root(tmp_path):
    files = {"memory/memory.limit_in_bytes": "1000\n", "memory/memory.usage_in_bytes": "400\n"}
    assert room(tmp_path, "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n", files) == [600]


def test_there_is_never_more_than_the_machine_has():
    assert 0 < free_memory() <= psutil.virtual_memory().total


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_a_limit_on_address_space_counts():
    code = (
        "import psutil, resource; from ipy_agent.data import free_memory\n"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 50_000_000,) * 2)\n"
        "print(free_memory())"
    )
    assert 30_000_000 < int(subprocess.check_output([sys.executable, "-c", code])) <= 50_000_000
