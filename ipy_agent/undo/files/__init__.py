"""What a turn did to files, recorded step by step so that it can be put back.

Inside this package paths are strings: a Path for each entry would take longer than the scan itself.
"""

from ipy_agent.undo.files.keeper import FileKeeper
from ipy_agent.undo.files.record import FileRecord

__all__ = ["FileKeeper", "FileRecord"]
