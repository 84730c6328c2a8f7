"""Differences between versions of Python."""

import subprocess
import sys

COLLECTS_WHILE_THREADS_ARE_LISTED = """
import gc, threading, time
from ipy_agent.kernel import compat

for _ in range(20):
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
gc.collect()
garbage = [threading.local()]
garbage.append(garbage)
del garbage
gc.set_threshold(gc.get_count()[0] + 10)
print(compat.idle_pool_threads(), gc.isenabled())
"""


def test_listing_threads_does_not_hang_when_a_thread_local_is_due_to_be_collected():
    command = [sys.executable, "-c", COLLECTS_WHILE_THREADS_ARE_LISTED]
    assert subprocess.check_output(command, text=True, timeout=60).strip() == "set() True"
