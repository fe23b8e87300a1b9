"""Runs the user's commands, and those that an agent's module names, while the session renews its leases."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from ..model.snapshot import Replica, Resource
from ..model.verdicts import Verdict, Wait
from ..options import Options
from ..system.jobs import NOT_RUNNABLE, Job
from .loop import READ_AGAIN, Task
from .session import Session

_T = TypeVar("_T")
HOOK_PATIENCE = 600.0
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
        yield from session.loop.until("", timeout, judge)
        return Ran(job.wait(0), timeout, " / ".join(job.last_lines[-3:])[-400:])


def for_replica(
    session: Session,
    argv: Sequence[str],
    resource: Resource,
    host: str | None,
    options: Options,
    *,
    quiet: bool,
) -> Task[Ran]:
    """Run one of the operator's commands, with the replica on this host in its environment."""
    replica = next(iter(resource.on([host])), None) if host else None
    env = environment(resource.id, host, replica)
    return run(session, argv, env, options.timeout or HOOK_PATIENCE, quiet=quiet)


@dataclass(frozen=True)
class Work(Generic[_T]):
    """What a thread is doing."""

    thread: threading.Thread
    outcome: list[_T | BaseException]


def in_background(session: Session, work: Callable[[], _T]) -> Task[_T]:
    """Do blocking work in a thread, and return its result or raise its error. It must end by itself."""
    return result_of(session, begin(work))


def begin(work: Callable[[], _T]) -> Work[_T]:
    outcome: list[_T | BaseException] = []

    def run_it() -> None:
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=run_it, daemon=True)
    thread.start()
    return Work(thread, outcome)


def result_of(session: Session, work: Work[_T]) -> Task[_T]:
    def judge() -> Verdict:
        session.machine.join(work.thread, _MOMENT)
        return None if work.outcome else READ_AGAIN

    while not work.outcome:
        yield from session.loop.until("", HOOK_PATIENCE, judge)
    if isinstance(outcome := work.outcome[0], BaseException):
        raise outcome
    return outcome


def _still_running(session: Session) -> Wait:
    """The moment was the pause, so look again at once. A clock that was passed in moves only in `sleep`."""
    session.machine.sleep(0)
    return READ_AGAIN
