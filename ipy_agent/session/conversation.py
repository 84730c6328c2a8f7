"""All that /reset forgets."""

from ipy_agent.core.history import History
from ipy_agent.core.messages import Usage
from ipy_agent.safety.outbound import Outbound
from ipy_agent.tools.ledger import Ledger


class Conversation:
    def __init__(self, outbound: Outbound) -> None:
        self.history = History(outbound)
        self.ledger = Ledger()
        self.usage = Usage()
        self.told: dict[str, str] = {}  # the facts that the model already has, so that they are not sent again
