"""The chain of ten calls to a model, on LangGraph. It answers the one request that `load.py` makes of a gateway.

usage: langgraph_chain.py PORT MODEL_URL
"""

import asyncio
import json
import sys
import uuid
from typing import Any, TypedDict

import aiohttp  # type: ignore[import-not-found]
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver  # type: ignore[import-not-found]
from langgraph.graph import START, StateGraph  # type: ignore[import-not-found]
from load import json_message, read_body


class State(TypedDict):
    document: dict[str, object]
    # Its checkpoints then hold each request and response, as a transcript does.
    exchange: list[object]


async def serve(port: int, model_url: str, session: Any, saver: Any) -> None:
    async def ask(state: State) -> State:
        request = {"model": "mock", "messages": [{"role": "user", "content": json.dumps(state["document"])}]}
        async with session.post(f"{model_url}/chat/completions", json=request) as response:
            reply = await response.json()
        return {"document": json.loads(reply["choices"][0]["message"]["content"]), "exchange": [request, reply]}

    steps = [(f"step{number}", ask) for number in range(10)]
    chain = StateGraph(State).add_sequence(steps).add_edge(START, "step0").compile(checkpointer=saver)

    async def run(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while given := await read_body(reader):
                thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
                ended = await chain.ainvoke({"document": given}, thread, durability="sync")
                writer.write(json_message("HTTP/1.1 200 OK", {"status": "success", "result": ended["document"]}))
        except (EOFError, ConnectionError):
            writer.close()

    async with await asyncio.start_server(run, "127.0.0.1", port) as server:
        print("serving", flush=True)
        await server.serve_forever()


async def main() -> None:
    async with aiohttp.ClientSession() as session, AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        await serve(int(sys.argv[1]), sys.argv[2], session, saver)


if __name__ == "__main__":
    asyncio.run(main())
