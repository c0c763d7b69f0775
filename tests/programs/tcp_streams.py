"""Plain TCP between the rig's nodes, with no library that clustertrace knows.

    tcp_streams.py PORT FROM:TO:HOW...

Each node runs its ends of the streams. HOW is how the receiver reads: `eager`, `slow`, `late`, or
`split`, which is eager and over four sockets."""

import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

BYTES = 24 << 20
CHUNK = bytes(1 << 20)


def send(host, port, size):
    while (peer := socket.socket()).connect_ex((host, port)):
        peer.close()
        time.sleep(0.02)
    with peer:
        for _ in range(size // len(CHUNK)):
            peer.sendall(CHUNK)
        peer.shutdown(socket.SHUT_WR)
        peer.recv(1)


def receive(port, how):
    with socket.create_server(("", port)) as server, server.accept()[0] as peer:
        time.sleep(1.5 * (how == "late"))
        while peer.recv(1 << 16):
            time.sleep(0.004 * (how == "slow"))
        # Long enough for the last bytes to be sampled.
        time.sleep(1)


def main(port, streams):
    with ThreadPoolExecutor(64) as pool:
        ends = []
        for source, target, how in (stream.split(":") for stream in streams):
            sockets = 4 if how == "split" else 1
            for _ in range(sockets):
                port += 1
                if socket.gethostname() == source:
                    ends.append(pool.submit(send, target, port, BYTES // sockets))
                if socket.gethostname() == target:
                    ends.append(pool.submit(receive, port, how))
        for end in ends:
            end.result()


main(int(sys.argv[1]), sys.argv[2:])
