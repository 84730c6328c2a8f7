"""The real default model in a real kernel. The first run downloads 6.2 GB."""

import psutil
import pytest

from tests.support.kernel import Kernel, has_ended

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.usefixtures("local_weights")]

RIDDLE = "I have keys but open no locks, and with my pedals I make music. What am I?\n"


def test_the_local_model_reads_and_solves_a_riddle_and_ends_when_the_kernel_is_killed(tmp_path):
    (tmp_path / "secret-file.txt").write_text(RIDDLE)
    with Kernel(tmp_path, {"IPY_AGENT_MODEL": "local", "IPY_AGENT_DOWNLOAD": "yes"}) as kernel:
        kernel.run("import os, sys, ipy_agent\n%load_ext ipy_agent")
        ran = kernel.run("%%agent --max-steps 5\nSolve the riddle in secret-file.txt.", timeout=1700)
        assert ran.ok, ran.error
        assert "stays on this machine" in ran.text
        assert '"action"' not in ran.text
        _, *steps, answer = kernel.value("[message.text for message in ipy_agent.current().history]")
        assert any("pedals" in text for text in steps)
        assert "piano" in answer.lower()
        assert kernel.value("{'xllamacpp', 'numpy'}.isdisjoint(sys.modules)")

        process = psutil.Process(kernel.value("os.getpid()"))
        [server] = process.children()
        kernel.run("import time; print('asleep', flush=True); time.sleep(60)", interrupt_when=lambda ran: ran.text)
        assert not has_ended(server.pid, seconds=1), "an interrupt must not cost a reload"

        process.kill()
        assert has_ended(server.pid, seconds=60), "the server outlived the kernel"
