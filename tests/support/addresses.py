"""An address for the servers that a test must not find, such as the developer's own Ollama."""

import atexit
import functools
import socket


@functools.cache
def refusing_url():
    """A loopback port that this process holds until it ends, and on which nothing listens."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    atexit.register(held.close)
    return f"http://127.0.0.1:{held.getsockname()[1]}"
