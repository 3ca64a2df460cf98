"""LangGraph graphs, which the tests' worker serves as agents."""

from itertools import repeat
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from quorate import report_usage, serve, step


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


class ReportUsage(BaseCallbackHandler):
    raise_error = True

    def on_llm_end(self, response: Any, **_: Any) -> None:
        usage = response.generations[0][0].message.usage_metadata
        report_usage(input_tokens=usage["input_tokens"], output_tokens=usage["output_tokens"], model="default")


reply = AIMessage("Owls hunt.", usage_metadata={"input_tokens": 70, "output_tokens": 5, "total_tokens": 75})
model = GenericFakeChatModel(messages=repeat(reply))


async def draft(state: MessagesState) -> dict[str, object]:
    return {"messages": [await model.ainvoke("Write.")]}


def polish(state: MessagesState) -> dict[str, object]:
    return {"messages": [model.invoke("Polish.")]}


writer = StateGraph(MessagesState).add_sequence([draft, polish]).add_edge(START, "draft").compile()
step(writer.with_config(callbacks=[ReportUsage()]), name="write")
serve()
