"""One real kernel for extension.js: a line of JSON on stdin is a cell to run, and each message comes back as a line."""

import json
import sys
from pathlib import Path

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

notebook = Path(sys.argv[1])
manager = KernelManager(connection_file=str(notebook.with_suffix(".kernel")))
argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
manager._kernel_spec = KernelSpec(argv=argv, language="python")
manager.start_kernel(cwd=str(notebook.parent), stdout=sys.stderr)
try:
    client = manager.client()
    client.start_channels(hb=False)
    client.wait_for_ready(timeout=120)
    client.execute(f"__vsc_ipynb_file__ = {str(notebook)!r}", silent=True)
    for line in sys.stdin:
        cell = json.loads(line)
        content = {"code": cell["code"], "silent": False, "store_history": True, "stop_on_error": False}
        request = client.session.msg("execute_request", content, metadata=cell["metadata"])
        client.shell_channel.send(request)
        state = None
        while state != "idle":
            message = client.get_iopub_msg()
            if message["parent_header"].get("msg_id") == request["msg_id"]:
                state = message["content"].get("execution_state")
                print(json.dumps([message["msg_type"], message["content"]]), flush=True)
finally:
    manager.shutdown_kernel(now=True)
