"""Undo for variables: save what a step can change, keep what it did change, and put that back in place.

`savers` and `library_savers` read and write one object. `graph` walks from a variable to all the objects in it.
`snapshot` saves those before a step, and `comparison` finds what changed. `record` adds up a turn's steps and takes
them back, within the `budget`. `warnings` says beforehand what will not come back.

Objects are tracked by their `id`, since hashing or comparing them could run the user's code.
"""

from ipy_agent.undo.variables.record import VariableKeeper, VariableRecord

__all__ = ["VariableKeeper", "VariableRecord"]
