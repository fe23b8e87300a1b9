"""PID 1 of a node: reaps orphans, keeps the syslog, and is the power switch that fence_lab presses."""

import contextlib
import os
import select
import signal
import socket
import sys
import time


def bound(kind: int, path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX, kind)
    listener.bind(path)
    return listener


def main(name: str, stat: str) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    socket.sethostname(name)
    log = bound(socket.SOCK_DGRAM, "/dev/log")
    os.chmod("/dev/log", 0o666)
    power = bound(socket.SOCK_STREAM, f"/run/power/{name}")
    power.listen()
    with open("/var/lib/lab/init", "w") as record:
        print(stat, file=record)

    with open("/var/log/syslog", "ab", buffering=0) as syslog:
        while power not in select.select([log, power], [], [])[0]:
            syslog.write(log.recv(65536).rstrip(b"\0\n") + b"\n")

    with open("/var/lib/lab/journal", "a") as journal:
        print(time.time(), name, "*", "power-off", "end", 0, 0, "", "", "", sep="\t", file=journal)
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)  # Inside a PID namespace: this node's processes only.


if __name__ == "__main__" and os.getpid() == 1:
    main(*sys.argv[1:])
