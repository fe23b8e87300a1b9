"""Runs the user's commands, and those that an agent's module names, while the session renews its leases."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple, TypeVar

from ..model.snapshot import Replica
from ..model.verdicts import Verdict, Wait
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


def in_background(session: Session, work: Callable[[], _T]) -> Task[_T]:
    """Do blocking work in a thread, and return its result or raise its error. It must end by itself."""
    future: Future[_T] = Future()

    def run_it() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    def judge() -> Verdict:
        return _still_running(session) if wait([future], _MOMENT).not_done else None

    threading.Thread(target=run_it, daemon=True).start()
    yield from session.loop.until("", HOOK_PATIENCE, judge)
    return future.result()


def _still_running(session: Session) -> Wait:
    """The moment was the pause, so look again at once. A clock that was passed in moves only in `sleep`."""
    session.machine.sleep(0)
    return READ_AGAIN
