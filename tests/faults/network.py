"""Partitions and silent connections, made with nftables in a network namespace that only this harness is in.

Each process runs in a group of its own, by which the kernel marks the connections that it opens. A mark holds the
process's number, and above that the era in which the connection was opened. The harness's own have no mark.
"""

import asyncio
import ctypes
import json
import os
import shutil
import subprocess
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from errors import Halted, Unavailable

CLONE_NEWNET = 0x40000000
PATH = os.environ["PATH"] + ":/usr/sbin"
GROUPS_FROM = 61000
ERA = 256
IS_OPENING = "tcp flags & (syn | ack) == syn"


def run(*command: str, script: str = "") -> str:
    ran = subprocess.run(command, input=script, env={"PATH": PATH}, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise Halted(f"{' '.join(command)}: {ran.stderr.strip()}")
    return ran.stdout


def either_way(ports: Iterable[int], condition: str = "") -> list[str]:
    listed = ", ".join(map(str, ports))
    return [f"{condition} tcp {end} {{ {listed} }} counter drop" for end in ("sport", "dport")]


class Network:
    def __init__(self) -> None:
        """Moves this process into a new namespace, which ends with it. Threads that exist already would stay behind."""
        for program, package in [("ip", "iproute2"), ("nft", "nftables")]:
            if not shutil.which(program, path=PATH):
                raise Halted(f"{program} is missing; install {package}")
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
            raise Halted(f"making a network namespace takes root: {os.strerror(ctypes.get_errno())}")
        run("ip", "link", "set", "lo", "up")
        self._numbers: dict[str, int] = {}
        self._era = 0
        # If an older era's marks were written last, new connections would be dropped too.
        self._marking = threading.Lock()

    def admit(self, name: str) -> int:
        """Gives the group in which the process of that name has to run."""
        with self._marking:
            self._numbers[name] = len(self._numbers) + 1
            self._write_marks()
        return GROUPS_FROM + self._numbers[name]

    @asynccontextmanager
    async def cut(self, name: str, to_ports: list[int], own_ports: list[int]) -> AsyncIterator[None]:
        """Drops the packets of the connections that a process opens to `to_ports`, or takes on `own_ports`."""
        table = f"cut-{name}"
        rules = either_way(to_ports, f"ct mark & {ERA - 1} == {self._numbers[name]}")
        if own_ports:
            rules += either_way(own_ports)
        await asyncio.to_thread(self._write, table, "input", rules)
        yield
        dropped = await asyncio.to_thread(self._dropped, table)
        await asyncio.to_thread(run, "nft", "delete", "table", "ip", table)
        if not dropped:
            raise Halted(f"cutting {name} off dropped no packet")

    def silence(self, port: int) -> None:
        """Drops for good the packets of the connections that are open to this port."""
        with self._marking:
            self._era += 1
            self._write_marks()
            self._write(f"silent-{port}", "input", either_way([port], f"ct mark 1-{self._era * ERA - 1}"))

    async def check_silenced(self, port: int) -> None:
        if not await asyncio.to_thread(self._dropped, f"silent-{port}"):
            raise Unavailable(f"no packet of port {port} has been dropped")

    def _write_marks(self) -> None:
        rules = [
            f"{IS_OPENING} meta skgid {GROUPS_FROM + number} ct mark set {self._era * ERA + number}"
            for number in self._numbers.values()
        ]
        self._write("marks", "output", rules)

    def _write(self, table: str, hook: str, rules: list[str]) -> None:
        """Replaces the table in one step. Drops belong on `input`, since on `output` the sender would be told."""
        chain = [f"chain rules {{ type filter hook {hook} priority 0", *rules, "}"]
        lines = [f"add table ip {table}", f"delete table ip {table}", f"table ip {table} {{", *chain, "}", ""]
        run("nft", "--file", "-", script="\n".join(lines))

    def _dropped(self, table: str) -> int:
        entries = json.loads(run("nft", "--json", "list", "table", "ip", table))["nftables"]
        terms = [term for entry in entries if "rule" in entry for term in entry["rule"]["expr"]]
        return sum(term["counter"]["packets"] for term in terms if "counter" in term)
