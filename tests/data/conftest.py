import textwrap
from types import SimpleNamespace

import pytest


class Namespace(SimpleNamespace):
    """The two attributes of a shell that are read. test_note.py also tries a real one."""

    def run(self, code):
        exec(textwrap.dedent(code), self.user_ns)
        return self


@pytest.fixture
def shell():
    pytest.importorskip("pandas")
    empty = Namespace(user_ns={"__name__": "__main__"}, user_ns_hidden={})
    return empty.run("import numpy as np, pandas as pd")
