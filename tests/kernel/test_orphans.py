"""Nothing that the agent started outlives a killed kernel."""

import os
import shutil
import signal

import pytest

from tests.kernel.helpers import by_hand
from tests.support.kernel import Kernel, eventually, has_ended
from tests.support.lab import write_notebook
from tests.support.model_server import calls, says


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
def test_a_killed_kernel_leaves_no_command_and_no_results(server, tmp_path):
    temporary, pids = tmp_path / "tmp", tmp_path / "pids"
    temporary.mkdir()
    variables = server.env() | {"TMPDIR": str(temporary)}
    command = "sleep 100 & echo $! > ids; setsid sleep 100 & echo $! $$ >> ids; mv ids pids; wait"
    server.script(calls("run_command", command="seq 100000"), calls("run_command", command=command), says("Hello."))
    with Kernel(tmp_path, variables) as killed:
        by_hand(killed, "%load_ext ipy_agent")
        killed.client.execute("%agent --mode auto Go.")
        assert eventually(pids.exists)
        [results] = temporary.glob("*/results/*")
        os.killpg(killed.manager.provisioner.pgid, signal.SIGKILL)
        assert [has_ended(int(pid)) for pid in pids.read_text().split()] == [True] * 3
    with Kernel(tmp_path, variables) as following:
        by_hand(following, "%load_ext ipy_agent\n%agent Hello.")
        assert not results.parents[1].exists()


@pytest.mark.slow
def test_a_killed_kernel_leaves_nothing_of_a_verification_running(server, tmp_path):
    start = "import os, subprocess\njob = subprocess.Popen(['sleep', '100'], start_new_session=True)"
    report = "open('ids', 'w').write(f'{os.getpid()} {job.pid}')\nos.rename('ids', 'pids')\njob.wait()"
    write_notebook(tmp_path / "a.ipynb", [start, report])
    with Kernel(tmp_path, server.env() | {"JPY_SESSION_NAME": "a.ipynb"}) as killed:
        by_hand(killed, "%load_ext ipy_agent")
        killed.client.execute("%agent --mode auto /verify")
        assert eventually((tmp_path / "pids").exists)
        os.killpg(killed.manager.provisioner.pgid, signal.SIGKILL)
        assert [has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split()] == [True] * 2
