"""All that /reset forgets."""

from pathlib import Path
from typing import Any

from ipy_agent.core.history import History
from ipy_agent.core.messages import Usage
from ipy_agent.kernel.notebook.cell import Cell
from ipy_agent.safety.outbound import Outbound
from ipy_agent.tools.ledger import Ledger


class Conversation:
    def __init__(self, outbound: Outbound) -> None:
        self.history = History(outbound)
        self.ledger = Ledger()
        self.usage = Usage()
        self.told: dict[str, Any] = {}  # the facts that the model already has, so that they are not sent again
        self.cells_seen: dict[tuple[tuple[Path, ...], str], str] = {}
        self.loose_cells: dict[str, Cell] = {}  # the agent's cells where no notebook can be reached
