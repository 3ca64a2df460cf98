"""A LangGraph graph, which the tests' worker serves as an agent."""

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from quorate import serve, step


class Report(BaseModel):
    sources: int


class State(MessagesState):
    topic: str
    vote: str
    report: Report


async def search(state: State) -> dict[str, object]:
    return {"messages": [AIMessage(f"notes on {state['topic']}")]}


def conclude(state: State) -> dict[str, object]:
    return {"vote": "approve", "report": Report(sources=len(state["messages"]))}


graph = StateGraph(State).add_node(search).add_node(conclude).add_edge(START, "search").add_edge("search", "conclude")
step(graph.compile(), name="research")
serve()
