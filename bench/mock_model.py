"""A model that answers at once over HTTP, with the next document of a chain.

usage: mock_model.py PORT
"""

import asyncio
import json
import sys

from load import json_message, read_body
from workloads import document


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while request := await read_body(reader):
            given = json.loads(request["messages"][-1]["content"])
            message = {"role": "assistant", "content": json.dumps(document(given["value"] + 1))}
            usage = {"prompt_tokens": 80, "completion_tokens": 60}
            reply = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
            writer.write(json_message("HTTP/1.1 200 OK", reply))
    except (EOFError, ConnectionError):
        writer.close()


async def main() -> None:
    async with await asyncio.start_server(answer, "127.0.0.1", int(sys.argv[1]), backlog=1024) as server:
        print("serving", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
