"""`switchover`: move the primary, and restart nothing on purpose."""

from __future__ import annotations

from ..decide.restart.switchover import Switchover, primaries
from ..engine.driver import Driver
from ..engine.session import Session
from ..errors import InputError
from ..model import names
from ..model.request import Request
from ..options import Options
from ..reasons import Reason
from ..results import Report, Result


def switchover(session: Session, name: str, to: str | None, options: Options, *, dry_run: bool) -> Report:
    resource = names.owner(session.snapshot, name)
    candidate = names.node(session.snapshot, to) if to else None
    if resource.mode != "promotable" or (resource.promoted_max or 0) >= len(resource.replicas):
        raise InputError(
            Reason.BAD_USAGE, f"{resource.id} has no primary that another replica could take over."
        )
    request = Request(resource.id, options=options, local=session.local)
    procedure = Switchover(primaries(resource), candidate)
    return Driver(session, procedure, request, Result(resource.id)).report(dry_run=dry_run)
