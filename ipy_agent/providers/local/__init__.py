"""An open model that runs on the user's machine, with no key.

The modules that import large libraries (`hub`, `download`, `convert` and `serve`) run only in a child process,
which `worker` starts. The rest are the kernel's side.
"""

from ipy_agent.providers.local.model import LocalModel, is_installed

__all__ = ["LocalModel", "is_installed"]
