"""The program that a child's `--functions` names. It passes the protocol through to the socket in its folder.

It is copied there, and imports nothing of this package.
"""

import os
import socket
import threading


def copy(source: int, target: int) -> None:
    try:
        while chunk := os.read(source, 1 << 16):
            while chunk:
                chunk = chunk[os.write(target, chunk) :]
    finally:
        # With either side gone, the other has nothing to wait for.
        os._exit(0)


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("socket")
        threading.Thread(target=copy, args=(0, connection.fileno())).start()
        copy(connection.fileno(), 1)
