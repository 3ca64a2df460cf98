"""A PostgreSQL server for the ledgers."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from errors import Halted
from processes import Process

NOBODY = 65534


def program(name: str) -> str:
    """Debian keeps these off the PATH."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    if not found:
        raise Halted(f"{name} is missing; install postgresql")
    return str(found)


def url(port: int) -> str:
    return f"postgres://quorate@127.0.0.1:{port}/postgres"


def create(folder: Path, port: int) -> Process:
    """Makes an empty database, and gives its server, not yet started."""
    data = folder / "postgres"
    data.mkdir()
    # PostgreSQL refuses to run as root.
    user = NOBODY if os.geteuid() == 0 else None
    if user:
        folder.chmod(0o711)
        shutil.chown(data, user)
    options = ["--auth=trust", "--username=quorate", "--no-sync", "--encoding=UTF8", "--locale=C"]
    command = [program("initdb"), "-D", str(data), *options]
    made = subprocess.run(command, cwd=data, user=user, capture_output=True, text=True, check=False)
    if made.returncode:
        raise Halted(f"initdb: {made.stderr.strip()}")
    command = [program("postgres"), "-D", str(data), "-F", "-h", "127.0.0.1", "-k", "", "-p", str(port)]
    # This too makes it recover from its log, but unlike SIGKILL it takes the server's children along.
    return Process("postgres", command, folder, {}, user=user, fatal_signal=signal.SIGQUIT)
