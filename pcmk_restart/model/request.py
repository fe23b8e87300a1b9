"""What a command was asked to do to one resource, or to a node."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

from ..formats.crm_mon import base_name
from ..options import COMMANDS, Options, Reload
from . import records
from .snapshot import Replica, Resource, Snapshot


class Staleness(Enum):
    """Why a replica needs a restart. The values are those of `because` in the JSON output."""

    REQUEST = "request"  # the operator asked for it
    CONFIG = "config"
    DEFINITION = "definition"
    IMAGE = "image"


class OnNode(NamedTuple):
    """The subject of a drain or an undrain. For a push, which concerns all nodes, it is the configuration."""

    name: str


@dataclass(frozen=True)
class Request:
    subject: str | OnNode  # a top-level resource, or a node
    hosts: tuple[str, ...] = ()  # none: all
    member: str | None = None  # of a group: it, and those that follow it
    options: Options = field(default_factory=Options)
    local: str | None = None  # the node that we run on
    lenient: bool = False  # where the budget or a guard objects, warn and go ahead, unless data would be lost
    outdated: bool = False  # what is wanted is the present definition, however a replica comes by it
    reload: Reload | None = None  # what to do to a running replica in place of a restart
    because: tuple[Staleness, ...] = (Staleness.REQUEST,)  # why what runs at the request is stale
    others: tuple[tuple[str, Options], ...] = ()  # for the other resources that the manifest knows

    @property
    def resource(self) -> str:
        """The subject, for code that only a request about a resource reaches."""
        assert isinstance(self.subject, str)
        return self.subject

    @property
    def named(self) -> tuple[str, ...]:
        """The resource that was named, if one was."""
        return (self.subject,) if isinstance(self.subject, str) else ()

    @property
    def title(self) -> str:
        """The subject's name."""
        return self.subject if isinstance(self.subject, str) else self.subject.name

    @property
    def owner(self) -> str:
        """The name under which its lease and its edits are stored. One lease covers all nodes."""
        return self.subject if isinstance(self.subject, str) else records.NODES

    def resource_in(self, snapshot: Snapshot) -> Resource | None:
        """Return the resource that was named, if one was and it still exists."""
        return snapshot.resources.get(self.subject) if isinstance(self.subject, str) else None

    def within_reach(self, snapshot: Snapshot) -> Collection[str]:
        """Return the resources that constraints tie to the subject. For a node that is all of them."""
        return snapshot.linked(self.subject) if isinstance(self.subject, str) else snapshot.resources.keys()

    def guarded_by(self, manifest: Mapping[str, Options]) -> Request:
        """Return the request with the manifest's options for each resource, where it leaves them open."""
        others = ((name, self._for_other(base)) for name, base in manifest.items() if name not in self.named)
        own = self.options.over(manifest[self.resource]) if self.subject in manifest else self.options
        return replace(self, options=own, others=tuple(others))

    def options_for(self, resource: str) -> Options:
        """Return the options for any resource that the request disturbs."""
        if resource in self.named:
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
        if not self.named:
            return options
        return replace(options, **{name: getattr(base, name) for name in (*COMMANDS, "min_healthy")})
