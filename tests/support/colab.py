"""A kernel with a stand-in for Colab's package, and for the page that holds the notebook and the Secrets."""

import os
import queue
import threading
from contextlib import contextmanager
from pathlib import Path

from jupyter_client import BlockingKernelClient

from tests.support.kernel import Kernel

# COLABTOOLS may name a clone of googlecolab/colabtools, to run the same tests on Colab's own kernel class.
REAL_PACKAGE = os.environ.get("COLABTOOLS")
FLAGS = ["--IPKernelApp.kernel_class=google.colab._kernel.Kernel", *(["--ext=google.colab"] if REAL_PACKAGE else [])]


class ColabPage:
    def __init__(self):
        self.cells = []  # their sources
        self.secrets = {}  # None for one that the notebook has no access to
        self.asked = []  # the names of the secrets that the kernel has asked for
        self.is_silent = False  # True to answer as Colab's own code does after a timeout

    def answer(self, kind, request):
        if kind == "get_ipynb":
            cells = [
                {"cell_type": "code", "source": source.splitlines(True), "metadata": {"id": f"colab{number}"}}
                for number, source in enumerate(self.cells)
            ]
            return {"ipynb": {"cells": cells}}
        self.asked.append(name := request["key"])
        value = self.secrets.get(name)
        return None if self.is_silent else {"exists": name in self.secrets, "access": bool(value), "payload": value}

    def serve(self, client, closed):
        while not closed.is_set():
            try:
                message = client.get_iopub_msg(timeout=0.05)
            except queue.Empty:
                continue
            if message["msg_type"] == "colab_request":
                data = self.answer(message["metadata"]["colab_request_type"], message["content"]["request"])
                client.input({"type": "colab_reply", "colab_msg_id": message["metadata"]["colab_msg_id"], "data": data})


@contextmanager
def colab(folder, env, python):
    """Yields the kernel and its page."""
    package = REAL_PACKAGE or str(Path(__file__).with_name("colab_package"))
    with Kernel(folder, env | {"PYTHONPATH": package}, python, FLAGS) as kernel:
        page, client, closed = ColabPage(), BlockingKernelClient(), threading.Event()
        client.load_connection_info(kernel.manager.get_connection_info())
        client.start_channels(hb=False)
        kernel.run("")  # The page's subscription has reached the kernel by the time that this has run.
        thread = threading.Thread(target=page.serve, args=(client, closed))
        thread.start()
        try:
            yield kernel, page
        finally:
            closed.set()
            thread.join()
            client.stop_channels()
