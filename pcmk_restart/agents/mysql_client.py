"""Running statements with MySQL's or MariaDB's command-line client."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .base import Command, Inquiry, No, Reply, Unanswered

_PATIENCE = 10  # seconds for one call
# Too many connections, Galera not ready, shutting down, gone away, and connection lost.
_NOT_SERVING = (1040, 1047, 1053, 2006, 2013)
_SYNTAX_ERROR = 1064

Row = Mapping[str, str]


class UnknownStatement(Unanswered):
    """The server does not have this statement."""


@dataclass(frozen=True)
class Client:
    program: str
    user: str
    password: str | None = field(repr=False)  # None: whatever the client's option files say
    options: tuple[str, ...] = ()

    def query(self, node: str | None, where: Sequence[str], statements: str) -> Inquiry[list[Row] | No]:
        """Return the rows of all the statements, or No if the server on that node does not serve.

        Raises Unanswered if the client is missing, or the server denies the login or a statement.
        """
        reply = yield self._command([*where, "--vertical", f"--execute={statements}"])
        if reply.code == 0:
            rows = re.split(r"^\*+ \d+\. row \*+$", reply.output, flags=re.MULTILINE)[1:]
            return [dict(re.findall(r"^ *(\w+): ?(.*?)\r?$", row, re.MULTILINE)) for row in rows]
        if reply.timed_out:
            return No(f"the server on {node} did not answer within {_PATIENCE} s", is_silence=True)
        code, error = _error_of(reply)
        if code in _NOT_SERVING or _is_refusal(error):
            return No(f"the server on {node} does not serve ({error})", is_silence=reply.is_silence)
        kind = UnknownStatement if code == _SYNTAX_ERROR else Unanswered
        raise kind(f"{self.program} could not ask {node} as {self.user} ({error})")

    def _command(self, arguments: Sequence[str]) -> Command:
        argv = [self.program, *self.options, f"--user={self.user}", "--connect-timeout=3", *arguments]
        if self.password is None:
            return Command(argv).within(_PATIENCE)
        if not self.password:
            return Command([*argv, "--password="]).within(_PATIENCE)
        # A password in ~/.my.cnf is root's own, and would win over the one in the environment.
        return Command(["env", "HOME=/nonexistent", *argv], {"MYSQL_PWD": self.password}).within(_PATIENCE)


def over_tcp(host: str, port: str | None) -> list[str]:
    """Return the client's options for an address. Without a port, its option files give one."""
    options = ["--protocol=tcp", f"--host={host}"]
    if port:
        options.append(f"--port={port}")
    return options


def _error_of(reply: Reply) -> tuple[int, str]:
    """Return the error's number and its line. Warnings may come before it."""
    found = re.search(r"^ERROR (\d+)\b.*", reply.output, re.MULTILINE)
    return (int(found[1]), found[0].strip()[:200]) if found else (0, reply.first_line)


def _is_refusal(error: str) -> bool:
    """Whether nothing listens. A socket file that does not exist (errno 2) may just be the wrong one."""
    return "Can't connect to" in error and not error.endswith("(2)")
