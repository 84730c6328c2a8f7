"""Running a notebook again in a fresh kernel, and saying why it does not give the same results."""

from ipy_agent.notebook.verify.run import verify
from ipy_agent.notebook.verify.verdict import Finding, Verdict

__all__ = ["Finding", "Verdict", "verify"]
