"""Which parts of a definition may hold a secret, and so are neither shown nor stored."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

MASK = "***"
IN_CIBSECRET = "lrm://"  # the value of a parameter whose real value cibsecret keeps in a file on each node
COMMAND_LINES = ("options", "run-command")  # the attributes of a bundle's container that are such

# These are compiled when first used, which most commands never come to.
_SECRET_WORD = r"pass|pwd|pw(?![a-z])|secret|token|key|cred|auth|community|cookie"
_SECRET_INSIDE = rf"""(?ix)
      ({_SECRET_WORD})[\w-]{{0,40}}["']?\s*[=:]     # password=x, "token": "x"
    | ({_SECRET_WORD}|bearer|basic)[\w-]{{0,40}}\s  # --password x, Bearer x
    | ://[^/\s]*@                                   # a URL with a login
    | (^|\s)(-p|-e|--env)                           # mysql -px, podman -e NAME=x
"""
_SECRET_IN_A_LOG = rf"""(?ix)
    (?P<before> ({_SECRET_WORD})[\w-]{{0,40}}["']?\s*= \s* | (password|passwd|secret|token)["']?: \s*
    | (requirepass|masterauth|bearer|--password|insecure-password)\s+ | ://[^/\s:@]*: (?=[^/\s]*@) )
    ("[^"]*" | '[^']*' | [^\s@]+)
    """
_NUMBER = r"[+-]?[0-9]{1,10}(\.[0-9]{1,4})?[A-Za-z%]{0,4}"  # with its unit
_SYLLABLE = r"([a-z0-9]{1,8}|[a-z]{1,20}[0-9]{0,4}|([A-Z]{1,12}|[A-Z][a-z]{1,19})[0-9]{0,4})"
_NAME = rf"{_SYLLABLE}([._-]{_SYLLABLE}){{0,7}}"  # a word, a version, a host or an IPv4 address
_IP = r"([0-9]{1,3}(\.[0-9]{1,3}){3}|\[?([0-9a-f]{0,4}:){2,7}[0-9a-f]{0,4}\]?)"
_PORT = r"(:[0-9]{1,5}|/[0-9]{1,3})?"  # or the length of a prefix
_ENDPOINT = rf"({_NAME}|{_IP}){_PORT}"
_PATH = r"/[\w.+/-]*"
_ITEM = rf"({_NUMBER}|{_IP}{_PORT}|{_PATH})"  # a list of other words may be a command line, or a login
_PLAIN = rf"|{_ENDPOINT}|[a-z]+://{_ENDPOINT}(,{_ENDPOINT})*/?|{_ITEM}([,; ] *{_ITEM})*"
_LONGEST_PLAIN = 300  # characters
# One word of a shell command, with the space before it. A quote that is not closed runs to the end.
_WORD = r"""(?s)\s*(?:[^\s"'\\]|\\.?|"(?:[^"\\]|\\.?)*"?|'[^']*'?)+|\s+"""
_OPTION_NAME = r"\s*(--[a-z][a-z0-9-]*(?=[=\s]|$)|-[A-Za-z])"
_TAKES_ANY_VALUE = rf"-e|--env|-p|--\S*({_SECRET_WORD})\S*"
# The options of podman and docker whose values are limits, users, devices, paths and the like.
_HARMLESS = (
    r"-[uvmwh]|--(user(ns)?|group-add|volume|tmpfs|device|workdir|hostname|net(work)?|ipc|pid|uts|dns|"
    r"add-host|cap-(add|drop)|security-opt|privileged|log-(driver|level)|stop-(signal|timeout)|"
    r"(memory|cpu|cgroup|oom|blkio)[a-z-]*|shm-size|pids-limit|ulimit|sysctl|restart|env-file|tz)"
)


def is_secret_parameter(name: str, value: str, private: Collection[str]) -> bool:
    """Whether it may be one. Only a number, a word, a path or an address, under a harmless name, is not.

    `private` has the names that the agent marks.
    """
    is_plain = len(value) <= _LONGEST_PLAIN and re.fullmatch(_PLAIN, value) is not None
    return name in private or bool(re.search(_SECRET_WORD, name, re.IGNORECASE)) or not is_plain


def scrubbed(text: str, known: Iterable[str]) -> str:
    """Return a service's words without the `known` secrets, and what follows "password" or the like."""
    parts = {
        part for value in known for part in (value, *re.split(r"[\s=]+", value)) if part
    }  # as a shell splits
    for part in sorted(parts, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(part)}(?![A-Za-z0-9])", MASK, text)
    return re.sub(_SECRET_IN_A_LOG, rf"\g<before>{MASK}", text)


def split_options(command_line: str) -> list[str]:
    """Return each option together with its values. Joined, they are the command line again."""
    options: list[str] = []
    for word in re.findall(_WORD, command_line):
        awaits_value = bool(options) and re.fullmatch(_TAKES_ANY_VALUE, options[-1].strip()) is not None
        if not options or (re.match(_OPTION_NAME, word) and not awaits_value):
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
    return not (is_one_value and re.fullmatch(_HARMLESS, name)) or bool(re.search(_SECRET_INSIDE, option))


def _name_of(option: str) -> str:
    match = re.match(_OPTION_NAME, option)
    return match[1] if match else ""
