"""What a command was asked to do to one resource, or to a node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from typing import Any

from ..formats.crm_mon import base_name
from ..options import COMMANDS, Options, Reload
from . import records
from .snapshot import Replica, Resource


class Staleness(Enum):
    """Why a replica needs a restart. The values are those of `because` in the JSON output."""

    REQUEST = "request"  # the operator asked for it
    CONFIG = "config"
    DEFINITION = "definition"
    IMAGE = "image"


@dataclass(frozen=True)
class Request:
    resource: str  # or records.NODES, for a drain or an undrain
    hosts: tuple[str, ...] = ()  # none: all
    member: str | None = None  # of a group: it, and those that follow it
    options: Options = field(default_factory=Options)
    local: str | None = None  # the node that we run on
    lenient: bool = False  # where the budget or a guard objects, warn and go ahead, unless data would be lost
    outdated: bool = False  # what is wanted is the present definition, however a replica comes by it
    reload: Reload | None = None  # what to do to a running replica in place of a restart
    because: tuple[Staleness, ...] = (Staleness.REQUEST,)  # why what runs at the request is stale
    others: tuple[tuple[str, Options], ...] = ()  # for the other resources that the manifest knows

    def guarded_by(self, manifest: Mapping[str, Options]) -> Request:
        """Return the request with the manifest's options for each resource, where it leaves them open."""
        others = ((name, self._for_other(base)) for name, base in manifest.items() if name != self.resource)
        own = self.options.over(manifest[self.resource]) if self.resource in manifest else self.options
        return replace(self, options=own, others=tuple(others))

    def options_for(self, resource: str) -> Options:
        """Return the options for any resource that the request disturbs."""
        if resource == self.resource:
            return self.options
        return dict(self.others).get(resource) or self._for_other(Options())

    def units(self, replica: Replica) -> tuple[str, ...]:
        """Return those of the replica's units that the request restarts."""
        names = [base_name(unit) for unit in replica.units]
        return replica.units[names.index(self.member) if self.member in names else 0 :]

    def timeout(self, resource: Resource) -> float:
        return self.options.timeout or resource.timeout

    def dump(self) -> dict[str, Any]:
        """Return it for a journal. Commands are left out: one may hold a password, and none is read back."""
        if self.reload:
            return {}  # nobody can carry on with it
        options = {name: bool(v) if name in COMMANDS else v for name, v in asdict(self.options).items()}
        return {
            **{name: getattr(self, name) for name in ("hosts", "member", "lenient", "outdated")},
            "options": options,
        }

    @classmethod
    def load(cls, resource: str, stored: Mapping[str, Any]) -> Request:
        known = {k: v for k, v in stored["options"].items() if hasattr(Options, k) and k not in COMMANDS}
        flags = stored["lenient"], stored.get("outdated", False)
        return cls(resource, tuple(stored["hosts"]), stored["member"], Options(**known), None, *flags)

    def _for_other(self, base: Options) -> Options:
        """The commands given for a node are for all that runs on it. Those for a resource are its own."""
        options = self.options.over(base)
        if self.resource == records.NODES:
            return options
        return replace(options, **{name: getattr(base, name) for name in (*COMMANDS, "min_healthy")})
