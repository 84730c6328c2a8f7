"""Telling the user's names from IPython's."""

import re

from ipy_agent.kernel.shell import Shell

_BOOKKEEPING = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")
_ABSENT = object()


def user_variables(shell: Shell) -> dict[str, object]:
    hidden = shell.user_ns_hidden
    return {
        name: value
        for name, value in list(shell.user_ns.items())  # A copy, since the user's threads may be binding names.
        if type(name) is str
        and hidden.get(name, _ABSENT) is not value
        and not (name.startswith("_") and _BOOKKEEPING.fullmatch(name))
    }
