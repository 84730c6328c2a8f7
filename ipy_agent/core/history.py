"""The conversation, kept in a state that a provider will accept."""

from collections.abc import Callable, Sequence

from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult

INTERRUPTED = "The turn was interrupted during this call. It may have done part of its work."
SKIPPED = "Not run: the turn ended before this call."


class History:
    """A new message enters through `add`, and so through the one filter for what goes to the model."""

    def __init__(self, outbound: Callable[[Message], Message]) -> None:
        self.messages: list[Message] = []
        self.on_change: Callable[[Sequence[Message]], None] = lambda _: None
        self._outbound = outbound

    def add(self, message: Message) -> None:
        self.messages.append(self._outbound(message))
        self.on_change(self.messages)

    def replace(self, messages: Sequence[Message]) -> None:
        """Go on with messages that have passed the filter before, or were made from such."""
        self.messages = list(messages)
        self.on_change(self.messages)

    def settle(self) -> None:
        """Answer the calls that an interrupt or a crash left open. Safe to call at any time."""
        for answered, message in enumerate(reversed(self.messages)):
            if isinstance(message, Prompt):
                return
            if isinstance(message, Reply):
                for position, call in enumerate(message.calls[answered:]):
                    if position == 0:
                        self.add(ToolResult(call.id, INTERRUPTED, "interrupted"))
                    else:
                        self.add(ToolResult(call.id, SKIPPED, "skipped"))
                return
