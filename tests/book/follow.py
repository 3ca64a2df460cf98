"""Does what a reader of the manual does, in an empty folder, and checks that they see what it shows.

A page's code blocks are taken in order:

    A first line `# NAME.EXT`   The block is saved as that file.
    ```sh                       It is typed into the reader's shell. Every command in it must succeed.
    ```sh fails                 Likewise, but a command must fail.
    ```sh repeat                It is typed again until it prints what is shown, as by a reader who came too early.
    ```sh terminal=NAME         It is started in a new terminal, and is waited for until it prints what is shown.
    ```sh skip                  It is not run, since it needs a download or a model's key.
    ```text                     Its lines must be in the output of the `sh` block before it, in order.
                                There, `…` stands for anything, and runs of spaces count as one.
    <!-- ctrl-c NAME -->        The reader presses Ctrl-C in that terminal.

Other blocks only illustrate. The usual ports are replaced with free ones.
"""

import argparse
import os
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
NATS_PORT, REDIS_PORT, GATEWAY_PORT, MODEL_PORT = "4222", "6379", "8080", "8099"
PATIENCE_SECONDS = 90
BLOCK = re.compile(r"(?ms)^```(?P<info>[^\n]*)\n(?P<body>.*?)^```$|^<!-- (?P<comment>ctrl-c \w+) -->$")
FILE_NAME = re.compile(r"# ([\w.-]+\.\w+)\n")


class Mismatch(Exception):
    pass


@dataclass
class Block:
    place: str
    language: str
    mark: str
    body: str
    shown: str = ""


def blocks(page: Path, text: str) -> list[Block]:
    found: list[Block] = []
    for match in BLOCK.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        language, _, mark = (match["comment"] or match["info"]).partition(" ")
        block = Block(f"{os.path.relpath(page)}:{line}", language, mark, match["body"] or "")
        if language != "text":
            found.append(block)
        elif found and found[-1].language == "sh":
            found[-1].shown += block.body
        else:
            raise Mismatch(f"{block.place}: this output follows no command")
    return found


def first_missing(shown: str, output: str) -> str | None:
    rest = " ".join(output.split())
    for part in re.split("[\n…]", shown):
        if part := " ".join(part.split()):
            _, found, rest = rest.partition(part)
            if not found:
                return part
    return None


def comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def free_ports() -> Iterator[str]:
    """They are below those that the kernel gives out, since some are not bound until many seconds later."""
    for port in random.sample(range(10_000, 20_000), 1_000):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield str(port)


class Terminal:
    """A shell with a session of its own, which also holds the process groups that Quorate makes."""

    def __init__(self, arguments: list[str], folder: Path, variables: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("a") as output:
            self.shell = subprocess.Popen(
                ["bash", "-o", "pipefail", *arguments],
                cwd=folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                text=True,
                start_new_session=True,
            )

    def has_ended(self) -> bool:
        return self.shell.poll() is not None

    def type(self, line: str) -> None:
        assert self.shell.stdin
        print(line, file=self.shell.stdin, flush=True)

    def processes(self) -> Iterator[int]:
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, _, session = stat.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.shell.pid and state != "Z":
                    yield int(stat.parent.name)

    def close(self) -> None:
        while left := list(self.processes()):
            for process in left:
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
        self.shell.wait()


class Reader:
    def __init__(self, binary: Path, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="quorate-book-")))
        self.folder = self.scratch / "home"
        self.folder.mkdir()
        self.ports = dict(zip((NATS_PORT, REDIS_PORT, GATEWAY_PORT, MODEL_PORT), free_ports()))
        self.variables = {
            "PATH": f"{self.install(binary)}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "USER": "reader",
            "LANG": "C.UTF-8",
            "QUORATE_NATS_URL": f"nats://127.0.0.1:{self.ports[NATS_PORT]}",
            "QUORATE_REDIS_URL": f"redis://127.0.0.1:{self.ports[REDIS_PORT]}",
        }
        self.terminals: dict[str, Terminal] = {}
        self.main = self.open("main", [], {})

    def install(self, binary: Path) -> Path:
        """Makes the programs that the wheel brings."""
        programs = self.scratch / "bin"
        programs.mkdir()
        broker = shutil.which(os.environ.get("NATS_SERVER", "nats-server")) or sys.exit("nats-server is not installed")
        (programs / "quorate").symlink_to(binary)
        (programs / "quorate-nats-server").symlink_to(Path(broker).resolve())
        return programs

    def open(self, name: str, arguments: list[str], variables: dict[str, str]) -> Terminal:
        log = self.scratch / f"{name}.log"
        log.write_text("")
        terminal = self.terminals[name] = Terminal(arguments, self.folder, self.variables | variables, log)
        self.cleanup.callback(terminal.close)
        return terminal

    def follow(self, page: Path, show: bool) -> None:
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: self.ports[port[0]], page.read_text())
        for block in blocks(page, text):
            if block.language == "ctrl-c":
                self.interrupt(block)
            elif name := FILE_NAME.match(block.body):
                (self.folder / name[1]).write_text(block.body)
            elif block.language == "sh" and block.mark != "skip":
                output = self.carry_out(block)
                if show:
                    print(f"--- {block.place}\n{output}", flush=True)
                if missing := first_missing(block.shown, output):
                    raise Mismatch(f"{block.place}: `{missing}` is not in its place in the output:\n{output}")

    def carry_out(self, block: Block) -> str:
        if block.mark.startswith("terminal="):
            return self.start(block.mark.removeprefix("terminal="), block)
        if block.mark not in ("", "fails", "repeat"):
            raise Mismatch(f"{block.place}: `{block.mark}` means nothing")
        has_failed = False

        def prints_what_is_shown() -> bool:
            nonlocal has_failed
            has_failed = self.type(block)
            return not has_failed and not first_missing(block.shown, self.main.log.read_text())

        if not prints_what_is_shown() and block.mark == "repeat":
            comes_true(prints_what_is_shown)
        output = self.main.log.read_text()
        if has_failed != (block.mark == "fails"):
            raise Mismatch(f"{block.place}: {'a' if has_failed else 'no'} command failed:\n{output}")
        return output

    def type(self, block: Block) -> bool:
        """Returns whether a command failed."""
        script, report = self.scratch / "block.sh", self.scratch / "report"
        script.write_text(f"failed=no; trap failed=yes ERR\n{block.body}\ntrap - ERR\n")
        report.write_text("")
        self.main.log.write_text("")
        self.main.type(f'. {shlex.quote(str(script))} </dev/null; echo "$failed $PWD" >{shlex.quote(str(report))}')
        comes_true(lambda: report.read_text().endswith("\n") or self.main.has_ended())
        if not report.read_text():
            raise Mismatch(f"{block.place}: it did not come to its end:\n{self.main.log.read_text()}")
        failed, _, folder = report.read_text().rstrip("\n").partition(" ")
        self.folder = Path(folder)
        return failed == "yes"

    def start(self, name: str, block: Block) -> str:
        terminal = self.open(name, ["-c", block.body], {"QUORATE_LISTEN": f"127.0.0.1:{self.ports[GATEWAY_PORT]}"})
        comes_true(lambda: not first_missing(block.shown, terminal.log.read_text()) or terminal.has_ended())
        return terminal.log.read_text()

    def interrupt(self, block: Block) -> None:
        terminal = self.terminals[block.mark]
        os.killpg(terminal.shell.pid, signal.SIGINT)
        if not comes_true(lambda: not any(terminal.processes())):
            raise Mismatch(f"{block.place}: Ctrl-C did not end it")

    def logs(self) -> str:
        files = [terminal.log for terminal in self.terminals.values() if terminal is not self.main]
        return "".join(f"\n--- {log.name}\n{log.read_text()[-3000:]}" for log in [*files, *self.folder.glob("*.log")])


def sittings() -> list[list[Path]]:
    """The pages that share a folder and a shell. One guide goes on from the tutorial, and the others stand alone."""
    pages = [DOCS / link for link in re.findall(r"\]\((.*?)\)", (DOCS / "SUMMARY.md").read_text())]
    tutorial = [page for page in pages if page.parent.name == "tutorial"] + [DOCS / "guides/changing-a-prompt.md"]
    others = [page for page in pages if page.parent.name in ("guides", "concepts") and page not in tutorial]
    return [tutorial, *([page] for page in [DOCS / "introduction.md", *others])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("pages", type=Path, nargs="*", help="follow only these, in one folder")
    parser.add_argument("--show", action="store_true", help="print what each command printed")
    arguments = parser.parse_intermixed_args()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))

    for pages in [arguments.pages] if arguments.pages else sittings():
        with ExitStack() as cleanup:
            reader = Reader(arguments.binary.resolve(), cleanup)
            for page in pages:
                began = time.monotonic()
                try:
                    reader.follow(page, arguments.show)
                except Mismatch as mismatch:
                    sys.exit(f"{mismatch}{reader.logs()}")
                print(f"{time.monotonic() - began:5.1f} s  {os.path.relpath(page)}", flush=True)


if __name__ == "__main__":
    main()
