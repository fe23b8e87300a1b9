"""Which parts of a definition may hold a secret, and so are neither shown nor stored."""

from __future__ import annotations

import re
from collections.abc import Collection

MASK = "***"
IN_CIBSECRET = "lrm://"  # the value of a parameter whose real value cibsecret keeps in a file on each node
COMMAND_LINES = ("options", "run-command")  # the attributes of a bundle's container that are such

_SECRET_WORD = r"pass|pwd|secret|token|key|cred|auth|community|cookie"
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
_SECRET_INSIDE = re.compile(
    rf"""
      ({_SECRET_WORD})[\w-]{{0,40}}["']?\s*[=:]     # password=x, "token": "x"
    | ({_SECRET_WORD}|bearer|basic)[\w-]{{0,40}}\s  # --password x, Bearer x
    | ://[^/\s]*@                                   # a URL with a login
    | (^|\s)(-p|-e|--env)                           # mysql -px, podman -e NAME=x
    """,
    re.IGNORECASE | re.VERBOSE,
)
# One word of a shell command, with the space before it. A quote that is not closed runs to the end.
_WORD = re.compile(r"""\s*(?:[^\s"'\\]|\\.?|"(?:[^"\\]|\\.?)*"?|'[^']*'?)+|\s+""", re.DOTALL)
_OPTION_NAME = re.compile(r"\s*(--[a-z][a-z0-9-]*(?=[=\s]|$)|-[A-Za-z])")
_TAKES_ANY_VALUE = re.compile(rf"-e|--env|-p|--\S*({_SECRET_WORD})\S*")
# The options of podman and docker whose values are limits, users, devices, paths and the like.
_HARMLESS = re.compile(
    r"-[uvmwh]|--(user(ns)?|group-add|volume|tmpfs|device|workdir|hostname|net(work)?|ipc|pid|uts|dns|"
    r"add-host|cap-(add|drop)|security-opt|privileged|log-(driver|level)|stop-(signal|timeout)|"
    r"(memory|cpu|cgroup|oom|blkio)[a-z-]*|shm-size|pids-limit|ulimit|sysctl|restart|env-file|tz)"
)


def is_secret_parameter(name: str, value: str, private: Collection[str]) -> bool:
    """Whether its name, its value or its agent says so. `private` has the names that the agent marks."""
    if name in private or value == IN_CIBSECRET:
        return True
    return bool(_SECRET_NAME.search(name) or _SECRET_INSIDE.search(value))


def split_options(command_line: str) -> list[str]:
    """Return each option together with its values. Joined, they are the command line again."""
    options: list[str] = []
    for word in _WORD.findall(command_line):
        awaits_value = bool(options) and _TAKES_ANY_VALUE.fullmatch(options[-1].strip()) is not None
        if not options or (_OPTION_NAME.match(word) and not awaits_value):
            options.append(word)
        else:
            options[-1] += word
    return options


def masked_option(option: str) -> str:
    """Return the option's name, with a mask in place of whatever it holds."""
    name = _name_of(option)
    return name if option.strip() == name else f"{name} {MASK}".strip()


def is_secret_option(option: str) -> bool:
    """Whether it holds anything that is not known to be harmless."""
    name = _name_of(option)
    if option.strip() == name:
        return False
    is_one_value = len(option.split()) <= 2
    return not (is_one_value and _HARMLESS.fullmatch(name)) or bool(_SECRET_INSIDE.search(option))


def _name_of(option: str) -> str:
    match = _OPTION_NAME.match(option)
    return match[1] if match else ""
