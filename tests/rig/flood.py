"""Saturates a link in both directions. With an address it connects, and without one it listens.

It makes the file flooding.HOST once it has begun, and runs until it is killed.
"""

import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

PORT = 9000


def pump(move: Callable[[], object]) -> None:
    while move():
        pass


def flood(link: socket.socket) -> None:
    for move in (lambda: link.recv(1 << 20), lambda: link.send(bytes(1 << 16))):
        threading.Thread(target=pump, args=[move]).start()


def main() -> None:
    sign = Path(f"flooding.{socket.gethostname()}")
    if sys.argv[1:]:
        flood(socket.create_connection((sys.argv[1], PORT)))
        sign.touch()
        return
    server = socket.create_server(("", PORT))
    sign.touch()
    while True:
        flood(server.accept()[0])


if __name__ == "__main__":
    main()
