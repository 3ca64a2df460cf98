"""Runs the project beside this file on Quorate and on agent-actions 2.0.0, against one mock model, and compares the
records that they give and the prompts that they send.

usage: differential.py QUORATE_BINARY AGAC_BINARY
"""

import difflib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Fields = dict[str, Any]

PROJECT = Path(__file__).parent / "project"
# Upstream's store is compressed, and `agac preview` shows one namespace of a record.
READ_STORE = """
import json
from agent_actions.storage.backends.sqlite_backend import SQLiteBackend
store = SQLiteBackend("agent_workflow/notes/agent_io/store/notes.db", "notes")
store.initialize()
print(json.dumps([record["content"] for record in store.read_target("rank", "notes.json")]))
"""


def answer(text: str) -> str:
    if found := re.search(r"Label this sentence: (.*)", text):
        trade = "plumber" if "pipe" in found[1] else "electrician" if "socket" in found[1] else "none"
        return json.dumps({"trade": trade, "words": found[1].split()[:2]})
    if found := re.search(r"Rate as number (\d) of 3, .*: (.*)", text):
        return json.dumps({"urgency": int(found[1]) + (3 if re.search("burst|sparks", found[2]) else 0)})
    return "Keep off the stairs."


@contextmanager
def mock_model(requests: list[Fields]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request)
            message = {"role": "assistant", "content": answer("\n".join(it["content"] for it in request["messages"]))}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
            body = json.dumps({"id": "1", "model": "mock", "choices": choices, "usage": usage}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_CONNECT(self) -> None:
            """It is the proxy too, so that a call to any other address ends here."""
            requests.append({"stray": self.path})
            self.send_error(403)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def run(command: list[str], folder: Path, url: str) -> str:
    """No key, address or proxy of the caller's reaches the command."""
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OPENAI_API_KEY": "sk-" + "0" * 48,
        "OPENAI_BASE_URL": f"{url}/v1",
        "QUORATE_MODEL": "openai/mock",
        "QUORATE_MODEL_BASE_URL": f"{url}/v1",
        "HTTPS_PROXY": url,
        "NO_PROXY": "127.0.0.1",
    }
    ran = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=300, check=False)
    assert ran.returncode == 0, f"{command}:\n{ran.stdout}{ran.stderr}"
    return ran.stdout


def here(binary: str, folder: Path, url: str) -> list[Fields]:
    run([binary, "run", ".", "--export", "out.jsonl"], shutil.copytree(PROJECT, folder), url)
    return [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]


def upstream(binary: str, folder: Path, url: str) -> list[Fields]:
    run([binary, "run", "-a", "notes"], shutil.copytree(PROJECT, folder), url)
    records: list[Fields] = json.loads(run([str(Path(binary).with_name("python")), "-c", READ_STORE], folder, url))
    return records


def asked(request: Fields) -> Fields:
    """What a request says, without the wrapping that docs/agent-actions.md lists as different."""
    assert "stray" not in request, f"a call to {request['stray']}"
    texts = [message["content"] for message in request["messages"]]
    if wrapped := re.fullmatch(r"(?s)\n<\|\w+\|>: (.*) :<\|\w+\|>\n<\|\w+\|>: (.*) :<\|\w+\|>\n", texts[0]):
        texts = list(wrapped.groups())
    prompt, context = texts
    return {
        "prompt": prompt.split("\n\nAnswer with one JSON value")[0],
        # Upstream doubles most braces, so that its context is no JSON.
        "context": re.sub(r"[{} ]", "", context),
        "schema": request.get("response_format", {}).get("json_schema", {}).get("schema"),
    }


def compare(what: str, ours: list[Fields], theirs: list[Fields], count: int) -> bool:
    """In any order."""

    def lines(values: list[Fields]) -> list[str]:
        return "\n".join(sorted(json.dumps(value, indent=1, sort_keys=True) for value in values)).splitlines()

    differences = list(difflib.unified_diff(lines(theirs), lines(ours), "agent-actions", "quorate", lineterm=""))
    print(f"{what}: {len(ours)} here, {len(theirs)} upstream, {count} expected", *differences, sep="\n")
    return not differences and len(ours) == count


def main(quorate: str, agac: str) -> bool:
    requests: list[Fields] = []
    with tempfile.TemporaryDirectory() as folder, mock_model(requests) as url:
        ours, our_count = here(quorate, Path(folder, "here"), url), len(requests)
        theirs = upstream(agac, Path(folder, "upstream"), url)
    prompts = [asked(request) for request in requests]
    # Of six sentences, two are filtered. Each is labelled once and rated three times, and one brings a notice.
    return compare("records", ours, theirs, 4) & compare("prompts", prompts[:our_count], prompts[our_count:], 25)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(not main(os.path.abspath(sys.argv[1]), os.path.abspath(sys.argv[2])))
