"""Runs the user's commands, and those that an agent's module names, while the session renews its leases."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple, TypeVar

from ..agents.base import Inquiry, Unanswered
from ..model.edits import Change
from ..model.snapshot import Replica, Resource
from ..model.verdicts import Verdict, Wait
from ..system import containers
from ..system.jobs import NOT_RUNNABLE, Job
from .session import Session, Task

_T = TypeVar("_T")
HOOK_PATIENCE = 600.0
_ANSWER_PATIENCE = 120.0
_MOMENT = 0.3  # seconds to wait for a command before we look at the cluster again


class Ran(NamedTuple):
    code: int | None  # None if it was killed for taking too long
    timeout: float
    said: str = ""  # its last line, if it was quiet

    def __str__(self) -> str:
        if self.code is None:
            return f"did not end within {self.timeout:g} s"
        if self.code in NOT_RUNNABLE:
            how = "was not found" if self.code == 127 else "could not be run"
        else:
            how = f"was killed by signal {-self.code}" if self.code < 0 else f"exited with {self.code}"
        return f"{how} ({self.said})" if self.said else how


def environment(resource: str, node: str | None, replica: Replica | None) -> dict[str, str]:
    return {
        "PCMK_RESTART_RESOURCE": resource,
        "PCMK_RESTART_NODE": node or "",
        "PCMK_RESTART_ROLE": replica.role if replica else "",
        "PCMK_RESTART_CONTAINER": replica.container or "" if replica else "",
    }


def run(
    session: Session,
    argv: Sequence[str],
    env: dict[str, str],
    timeout: float,
    *,
    quiet: bool = False,
    while_: tuple[Callable[[], bool], float] | None = None,
) -> Task[Ran]:
    """With `while_`, it is killed when that test has not been seen to hold for so many seconds."""
    try:
        job = Job(argv, env, quiet=quiet, silence=while_[1] if while_ else 0)
    except OSError as error:
        return Ran(127 if isinstance(error, FileNotFoundError) else 126, timeout)

    def judge() -> Verdict:
        if while_ and while_[0]():
            job.reassure()
        return _still_running(session) if job.wait(_MOMENT) is None else None

    with job:
        yield from session.until("", timeout, judge)
        return Ran(job.wait(0), timeout, " / ".join(job.last_lines[-3:])[-400:])


def inquire(session: Session, resource: Resource, inquiry: Inquiry[_T]) -> Task[_T]:
    """Run what it names beside this node's replica. Raises Unanswered."""
    try:
        argv = next(inquiry)
        while True:
            argv = inquiry.send((yield from beside(session, resource, argv)))
    except StopIteration as over:
        answer: _T = over.value
        return answer


def beside(session: Session, resource: Resource, argv: Sequence[str]) -> Task[str]:
    """Its output. In a bundle, it runs in this node's container. Raises Unanswered."""
    here = next((each for each in resource.replicas if each.host == session.local and each.host), None)
    if resource.is_bundle and not (here and here.container):
        raise Unanswered("no replica runs on this node to ask")
    future: Future[tuple[int, str]] = Future()

    def work() -> None:
        try:
            container = here.container if here else None
            future.set_result(containers.execute(session.machine, container, argv, _ANSWER_PATIENCE))
        except containers.NoAnswer as error:
            future.set_exception(Unanswered(str(error)))

    def judge() -> Verdict:
        return _still_running(session) if wait([future], _MOMENT).not_done else None

    threading.Thread(target=work, daemon=True).start()
    if (yield from session.until("", _ANSWER_PATIENCE + 5, judge)):
        raise Unanswered(f"{argv[0]} did not answer")
    code, output = future.result()
    if code:
        raise Unanswered(f"{argv[0]} {Ran(code, 0, output.strip().partition(chr(10))[0][:200])}")
    return output


def _still_running(session: Session) -> Wait:
    """The moment was the pause, so look again at once. A clock that was passed in moves only in `sleep`."""
    session.machine.sleep(0)
    return Wait("", write=Change())
