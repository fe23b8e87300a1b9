"""What a manifest tells every command: how each resource is checked, and how much of it may be down."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..model import names
from ..options import COMMANDS, GUARDING, Options
from ..reasons import Reason

if TYPE_CHECKING:
    from ..engine.session import Session
    from ..model.snapshot import Snapshot
    from .manifest import Service

DEFAULT_PATH = "/etc/pcmk-restart/services.yaml"
# Where the members of one group differ on a setting, the group gets the most careful one.
_MOST_CAREFUL = {"max_unavailable": min, "min_healthy": max, "timeout": max}


def load(path: str | None) -> tuple[Service, ...]:
    """Return the services of the manifest at `path`, or for None those of the default one, if it exists."""
    if path == "":
        raise InputError(Reason.BAD_USAGE, "The manifest's path is empty. Is the variable behind it set?")
    if path == os.devnull or (path is None and not _has_default()):
        return ()
    from . import manifest  # PyYAML is slow to import

    return manifest.load(path or DEFAULT_PATH, check_paths=False)


def install(session: Session, services: Sequence[Service], applied: Sequence[Service] | None = None) -> None:
    """Give the session the options of these services. `applied` are those of `apply`'s own manifest."""
    options = by_resource(session.snapshot, services)
    for resource, own in by_resource(session.snapshot, applied or ()).items():
        options[resource] = own.over(options.get(resource, Options()))
    session.service_options, session.accepted = options, accepted(session.snapshot, services)
    if applied is not None:  # an init command may be about to create what is missing
        return
    for service in services:
        if _top_level(session.snapshot, service.resource) not in session.snapshot.resources:
            text = f"{service.where} names {service.resource}, which this cluster does not have."
            session.reporter.say("manifest", text, kind="warning")


def by_resource(snapshot: Snapshot, services: Sequence[Service]) -> dict[str, Options]:
    """Return the options that guard each top-level resource which the services name."""
    if not services:
        return {}
    from . import manifest

    by_target: dict[str, list[Service]] = {}
    for service in services:
        by_target.setdefault(_target(snapshot, service.resource), []).append(service)
    settings: dict[str, list[dict[str, Any]]] = {}
    for target, group in by_target.items():
        agreed = manifest.agreed_options(target, group, GUARDING)
        settings.setdefault(_top_level(snapshot, target), []).append(agreed)
    return {resource: _combined(members) for resource, members in settings.items()}


def accepted(snapshot: Snapshot, services: Sequence[Service]) -> dict[str, set[str]]:
    """Return the kinds of finding that are known exceptions, by top-level resource."""
    found: dict[str, set[str]] = {}
    for service in services:
        found.setdefault(_top_level(snapshot, service.resource), set()).update(service.accept)
    return found


def _target(snapshot: Snapshot, name: str) -> str:
    """Return the group's member or else the top-level resource that a name means."""
    try:
        target = names.target(snapshot, name)
    except InputError:
        return _top_level(snapshot, name)
    return target.member or target.resource


def _top_level(snapshot: Snapshot, name: str) -> str:
    """Return the top-level resource that a name belongs to, or the name itself if there is none."""
    try:
        return names.owner(snapshot, name).id
    except InputError:
        return name


def _combined(members: Sequence[dict[str, Any]]) -> Options:
    """Return one set of options for a resource whose members have entries of their own."""
    combined: dict[str, Any] = {}
    for name in GUARDING:
        values = list(dict.fromkeys(member[name] for member in members if name in member))
        if len(values) > 1 and name in COMMANDS:
            combined[name] = _in_turn(values)
        elif len(values) > 1 and name in _MOST_CAREFUL:
            combined[name] = _MOST_CAREFUL[name](values)
        elif values:
            combined[name] = values[0]
    return Options(**combined)


def _in_turn(commands: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Return a command that runs these one after another, and fails with the first that fails."""
    return ("sh", "-c", " && ".join(map(shlex.join, commands)))


def _has_default() -> bool:
    """Whether the default manifest exists. Raise InputError if anybody but root could change it.

    Its commands run with the caller's privileges, though the caller has not named the file.
    """
    path = Path(DEFAULT_PATH)
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise _unusable(f"cannot be read ({error.strerror})") from None
    try:
        for place in (path, *path.parents, *Path(os.path.realpath(path)).parents):
            _require_only_root_can_write(place)
    except OSError as error:
        raise _unusable(f"is a link that cannot be followed ({error.strerror})") from None
    return True


def _require_only_root_can_write(place: Path) -> None:
    status = place.stat()
    quoted = shlex.quote(str(place))
    if status.st_uid != 0:
        raise _unusable(f"is refused, since root does not own {place}. Run: chown root {quoted}")
    # In a sticky folder, others cannot remove or replace what root owns.
    is_sticky_folder = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_sticky_folder:
        raise _unusable(f"is refused, since others than root can write to {place}. Run: chmod go-w {quoted}")


def _unusable(fault: str) -> InputError:
    return InputError(Reason.BAD_MANIFEST, f"The default manifest {DEFAULT_PATH} {fault}")
