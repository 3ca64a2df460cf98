"""The processes and the memory that a thousand calls of one async step take, when all are under way at once.

usage: functions.py QUORATE_BINARY [--typescript]

With --typescript, build that SDK first, by `npm ci` in sdk/typescript.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SDK = Path(__file__).resolve().parent.parent / "sdk"
CALLS = 1000
TARGET_MEBIBYTES = 200

# No call ends until all have begun. Each answers with its process, and the peak resident size of that in KiB.
PYTHON = f"""
import asyncio, os, re
from quorate import serve, step

begun, all_begun = 0, asyncio.Event()

@step
async def meet(item: int) -> dict[str, int]:
    global begun
    begun += 1
    if begun == {CALLS}:
        all_begun.set()
    await all_begun.wait()
    with open("/proc/self/status") as status:
        return {{"pid": os.getpid(), "peak": int(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])}}

serve()
"""
TYPESCRIPT = f"""
import {{ readFileSync }} from "node:fs";
import {{ serve, step }} from "{(SDK / "typescript/dist/index.js").as_uri()}";

let begun = 0, release;
const allBegun = new Promise((resolve) => (release = resolve));

step("meet", async () => {{
  if (++begun === {CALLS}) release();
  await allBegun;
  return {{ pid: process.pid, peak: Number(/VmHWM:\\s*(\\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1]) }};
}});

await serve();
"""
CONTRACT = {
    "workflow_id": "functions",
    "tool_dependencies": {"meet": {"function": "meet", "effect": "read", "timeout_ms": 120_000}},
    "execution_pattern": {
        "primary": "map",
        "for_each": "input.items",
        "max_concurrency": CALLS,
        "on_partial_failure": "abort",
        "timeout_ms": 120_000,
        "steps": [{"step_id": "meet", "step_type": "deterministic", "function_ref": "meet"}],
    },
}


def answers(quorate: Path, file: str, source: str) -> list[dict[str, int]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file).write_text(source)
        Path(folder, "contract.json").write_text(json.dumps(CONTRACT))
        arguments = f"run contract.json --input - --json --concurrency {CALLS} --functions {file}"
        done = subprocess.run(
            [str(quorate), *arguments.split(), "--python", sys.executable],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "PYTHONPATH": str(SDK / "python/src")},
            input=json.dumps({"items": list(range(CALLS))}),
            text=True,
            capture_output=True,
            check=False,
        )
    if done.returncode:
        sys.exit(f"quorate {arguments}: {done.stderr}")
    return list(json.loads(done.stdout)["result"])


def main() -> None:
    match sys.argv[1:]:
        case [quorate]:
            file, source = "steps.py", PYTHON
        case [quorate, "--typescript"] | ["--typescript", quorate]:
            file, source = "steps.mjs", TYPESCRIPT
        case _:
            sys.exit(__doc__)
    start = time.perf_counter()
    calls = answers(Path(quorate).resolve(), file, source)
    seconds = time.perf_counter() - start
    peaks: dict[int, int] = {}
    for call in calls:
        peaks[call["pid"]] = max(call["peak"], peaks.get(call["pid"], 0))
    mebibytes = sum(peaks.values()) / 1024
    print(f"{file}: {len(calls)} calls at once, in {seconds:.1f} s with the command's start")
    print(f"function processes: {len(peaks)}")
    print(f"their peak resident memory: {mebibytes:.0f} MiB")
    if mebibytes >= TARGET_MEBIBYTES:
        sys.exit(f"the target is under {TARGET_MEBIBYTES} MiB")


if __name__ == "__main__":
    main()
