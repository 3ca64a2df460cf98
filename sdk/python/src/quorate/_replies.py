"""What both clients make of a run's replies and events."""

from collections import deque
from typing import TypedDict

from httpx_sse import ServerSentEvent

from ._types import Item, Outcome, QuestionItem, TextEvent

TEXT_EVENTS = ("reset", "delta", "end")
_ITEM_EVENTS = ("question", "answer", "tool_call")


class Reply(TypedDict):
    """What a message led to: its turn's outcome, or else a question, which the next message answers."""

    run_id: str
    outcome: Outcome | None
    question: QuestionItem | None


class Changes:
    """The events of a run's stream, each once. A new connection repeats the items, and the steps that have ended."""

    def __init__(self) -> None:
        self.unread: deque[TextEvent | Item] = deque()
        self.outcome: Outcome | None = None
        self._latest: dict[str, TextEvent] = {}
        self._seen_items: set[tuple[str, str]] = set()

    def take(self, received: ServerSentEvent) -> None:
        if received.event == "outcome":
            self._end_open_steps()
            self.outcome = received.json()
        elif received.event in TEXT_EVENTS:
            event: TextEvent = received.json()
            step = event["step"]
            if step not in self._latest or self._latest[step]["type"] != "end":
                self._latest[step] = event
                self.unread.append(event)
        elif received.event in _ITEM_EVENTS:
            item = received.json()
            if (item["type"], item["id"]) not in self._seen_items:
                self._seen_items.add((item["type"], item["id"]))
                self.unread.append(item)

    def _end_open_steps(self) -> None:
        """A step that was cut off between two connections is unknown to the second, which therefore never ends it."""
        for step, event in self._latest.items():
            if event["type"] != "end":
                self.unread.append({"type": "reset", "step": step, "attempt": event["attempt"]})
                self.unread.append({"type": "end", "step": step, "attempt": event["attempt"], "status": "cancelled"})
