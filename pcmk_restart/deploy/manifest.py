"""Reads a manifest: the checks, hooks, files and init commands that belong to each resource."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ..errors import InputError
from ..formats import documents, yamltree
from ..formats.definition import BundleSpec, Mount
from ..formats.yamltree import Node, fault
from ..model.findings import Kind
from ..options import COMMANDS, OVERRIDABLE_CODES, PRIMARY_POLICIES, Options, Reload, signal_name
from ..system import confighash, files
from ..system.confighash import ConfigSource

MAX_BYTES = 1 << 20
_KEYS = (
    "name",
    "resource",
    "step",
    "config",
    "ignore",
    "init",
    "bundle",
    "parameters",
    "reload",
    "after",
    "accept",
)

T = TypeVar("T")


@dataclass(frozen=True)
class Init:
    command: tuple[str, ...]
    ok_exit_codes: tuple[int, ...] = (0,)
    roll: bool = False  # it may change the bundle's definition
    timeout: float = 3600


@dataclass(frozen=True)
class Service:
    name: str
    resource: str
    step: int = 0
    config: tuple[ConfigSource, ...] = ()
    inits: tuple[Init, ...] = ()
    bundle: BundleSpec | None = None
    after: tuple[tuple[str, ...], ...] = ()
    options: Options = field(default_factory=Options)
    given: frozenset[str] = frozenset()  # the fields of `options` that were written
    where: str = ""  # FILE:LINE
    reload: Reload | None = None
    parameters: tuple[tuple[str, str, str | None], ...] = ()  # the resource as it was named, a name, a value
    accept: tuple[str, ...] = ()  # the kinds of finding that `status --check` is not to count

    def overriding(self, reasons: Sequence[str]) -> Service:
        """Return this service with these reasons overridden too."""
        return replace(self, options=replace(self.options, override=(*self.options.override, *reasons)))


def load(path: str, *, check_paths: bool = True) -> tuple[Service, ...]:
    """Return every service of a manifest, validated, in the file's order."""
    name = documents.label(path)
    try:
        data = files.read(path, limit=MAX_BYTES)
    except InputError as error:
        raise fault(f"{name}:1", f"the manifest{error.message.removeprefix(name)}") from None
    root = yamltree.parse(data, name)
    if isinstance(root.value, dict):
        root = root._replace(
            value={key: node for key, node in root.value.items() if not key.startswith("x-")}
        )
    listed = root.fields(["services"], required=["services"])["services"]
    if not isinstance(listed.value, list):
        raise listed.expected("a list, with `- ` before each service")
    folder = Path(path).absolute().parent
    services: dict[str, Service] = {}
    for node in listed.items():
        service = _service(node._replace(name="this service"), folder, check_paths=check_paths)
        if first := services.get(service.name):
            raise fault(service.where, f"the name {service.name!r} is taken at {first.where}; choose another")
        services[service.name] = service
    return tuple(services.values())


def merge(services: Iterable[Service], canonical: Callable[[str], str]) -> tuple[Service, ...]:
    """Return one service for each resource, so that it restarts once: by step, then in the file's order."""
    groups: dict[str, list[Service]] = {}
    for service in sorted(services, key=lambda service: service.step):
        groups.setdefault(canonical(service.resource), []).append(service)
    return tuple(_unite(resource, group) for resource, group in groups.items())


def agreed_options(resource: str, group: Sequence[Service], keys: Collection[str]) -> dict[str, Any]:
    """Return what the services of one resource say for these options. Raise InputError if they differ."""
    agreed: dict[str, Any] = {}
    first_to_say: dict[str, Service] = {}
    for service in group:
        for key in sorted(service.given.intersection(keys)):
            value = getattr(service.options, key)
            first_to_say.setdefault(key, service)
            if agreed.setdefault(key, value) != value:
                raise _conflict(resource, f"`{key}`", first_to_say[key], service)
    return agreed


def _service(node: Node, folder: Path, *, check_paths: bool) -> Service:
    fields = node.fields((*_KEYS, *_OPTIONS), required=("name", "resource"))
    resource = fields["resource"].text().strip()
    init = _init(fields["init"]) if "init" in fields else None
    for key in ("bundle", "parameters"):
        if init and init.roll and key in fields:
            raise fields[key].error("and `init.roll` would both own the definition; keep one")
    options = {key: read(fields[key]) for key, read in _OPTIONS.items() if key in fields}
    return Service(
        name=fields["name"].text(),
        resource=resource,
        step=fields["step"].integer(0) if "step" in fields else 0,
        config=_config(fields, folder, check_paths=check_paths),
        inits=(init,) if init else (),
        bundle=_bundle(fields["bundle"]) if "bundle" in fields else None,
        after=_hooks(fields["after"]) if "after" in fields else (),
        options=Options(**options),
        given=frozenset(options),
        where=node.where,
        reload=_reload(fields["reload"]) if "reload" in fields else None,
        parameters=_parameters(resource, fields["parameters"]) if "parameters" in fields else (),
        accept=tuple(kind.choice([each.value for each in Kind]) for kind in _items(fields, "accept")),
    )


def _config(fields: dict[str, Node], folder: Path, *, check_paths: bool) -> tuple[ConfigSource, ...]:
    ignore = tuple(pattern.text() for pattern in _items(fields, "ignore"))
    sources = []
    for entry in _items(fields, "config"):
        path = str(folder / entry.text())
        may_come_from_init = "init" in fields and not os.path.exists(path)
        if check_paths and not may_come_from_init:
            try:
                confighash.check(path)
            except InputError as error:
                raise fault(entry.where, error.message) from None
        sources.append(ConfigSource(path, ignore))
    return _unique(sources)


def _items(fields: dict[str, Node], key: str) -> list[Node]:
    return fields[key].items() if key in fields else []


def _command(node: Node) -> tuple[str, ...]:
    if node.kind not in ("text", "a list"):
        raise node.expected("a command, as a list of arguments or as a shell line in quotes")
    for item in node.items():
        if not isinstance(item.value, str) or (item.kind == "empty" and not item.value):
            raise item.expected("one argument, in quotes if need be")
        if not _can_be_passed(item.value):
            raise item.error("holds a character that no command can be given in this locale; remove it")
    words = tuple(str(item.value) for item in node.items())
    if not (words and words[0].strip()):
        raise node.error("is empty; give it a command")
    if node.kind == "text":
        return ("sh", "-c", *words)
    # Left alone, this slip would show only after a replica has been restarted.
    if len(words) == 1 and " " in words[0] and not os.path.exists(words[0]):
        raise node.error(
            "has a whole line as its program; put commas between the arguments, or drop the list"
        )
    return words


def _can_be_passed(argument: str) -> bool:
    try:
        return b"\0" not in os.fsencode(argument)
    except UnicodeEncodeError:
        return False


def _hooks(node: Node) -> tuple[tuple[str, ...], ...]:
    items = node.items()
    if len(items) > 1 and all(isinstance(item.value, str) for item in items) and " " not in items[0].value:
        raise node.error("could be one command or several; write [[a, b]] for one, or [[a], [b]] for two")
    return _unique(map(_command, items))


def _reload(node: Node) -> Reload:
    if node.value == "unit":
        return Reload()
    if not isinstance(node.value, dict):
        return Reload(command=_command(node))
    given = node.fields(["signal"], required=["signal"])["signal"]
    if not (name := signal_name(str(given.value))):
        raise given.error("must be the name of a signal, such as HUP or USR2")
    return Reload(signal=name)


def _parameters(resource: str, node: Node) -> tuple[tuple[str, str, str | None], ...]:
    """Return the parameters with their values as written. An empty text removes the parameter."""
    if not isinstance(node.value, dict):
        raise node.expected("a mapping of names to values")
    parameters = []
    for name, value in node.fields(node.value).items():
        if isinstance(value.value, str):  # a number or a boolean is passed on as it was spelt
            value = value._replace(kind="text")
        parameters.append((resource, name, value.text(may_be_blank=True) or None))
    return tuple(parameters)


def _override(node: Node) -> tuple[str, ...]:
    return tuple(reason.choice(OVERRIDABLE_CODES) for reason in node.items())


def _strategy(node: Node) -> str:
    try:
        return node.choice(["rolling"])
    except InputError:
        raise node.error("must be rolling, as `apply` restarts only this node's replica; remove it") from None


_OPTIONS: dict[str, Callable[[Node], Any]] = {
    **dict.fromkeys(COMMANDS, _command),
    "strategy": _strategy,
    "primary": lambda node: node.choice(PRIMARY_POLICIES),
    "max_unavailable": lambda node: node.integer(1),
    "min_healthy": lambda node: node.seconds(may_be_zero=True),
    "timeout": Node.seconds,
    "allow_collateral": Node.boolean,
    "override": _override,
    "force": Node.boolean,
}


def _exit_codes(node: Node) -> tuple[int, ...]:
    if not node.items():
        raise node.error("is empty, so the command could never succeed; list at least one")
    return tuple(sorted({code.integer(0, 255) for code in node.items()}))


_INIT: dict[str, Callable[[Node], Any]] = {
    "command": _command,
    "ok_exit_codes": _exit_codes,
    "roll": Node.boolean,
    "timeout": Node.seconds,
}


def _init(node: Node) -> Init:
    if not isinstance(node.value, dict):
        return Init(_command(node))
    return Init(**{key: _INIT[key](value) for key, value in node.fields(_INIT, required=["command"]).items()})


def _bundle(node: Node) -> BundleSpec:
    fields = node.fields(("image", "options", "mounts"))
    mounts: dict[str, Mount] = {}
    for entry in _items(fields, "mounts"):
        mount = _mount(entry)
        if mounts.setdefault(os.path.normpath(mount.target), mount) is not mount:
            raise entry.error(f"repeats the target {mount.target!r}; keep one")
    return BundleSpec(
        image=fields["image"].text() if "image" in fields else None,
        options=fields["options"].text(may_be_blank=True) if "options" in fields else None,
        mounts=tuple(mounts.values()),
    )


def _mount(node: Node) -> Mount:
    fields = node.fields(("source", "target", "options", "state"), required=["target"])
    absent = "state" in fields and fields["state"].choice(("present", "absent")) == "absent"
    if not (absent or "source" in fields):
        raise node.error("has no `source`; add it, or `state: absent` to remove the mount")
    if not fields["target"].text().startswith("/"):
        raise fields["target"].error("must be an absolute path")
    return Mount(
        source=fields["source"].text() if "source" in fields else None,
        target=fields["target"].text(),
        options=fields["options"].text(may_be_blank=True) if "options" in fields else None,
        absent=absent,
    )


def _unite(resource: str, group: list[Service]) -> Service:
    """Return the services of one resource as one. `group` is in the order of its steps."""
    first = group[0]
    inits = _united_inits(resource, group)
    _require_one_definition(resource, group)
    options = agreed_options(resource, group, _OPTIONS.keys() - {"override"})
    options["override"] = _unique(reason for service in group for reason in service.options.override)
    is_named_alike = all(service.resource == first.resource for service in group)
    return replace(
        first,
        name=", ".join(service.name for service in group),
        resource=first.resource if is_named_alike else resource,
        config=_unique(source for service in group for source in service.config),
        inits=inits,
        bundle=_united_bundle([service.bundle for service in group if service.bundle]),
        after=_unique(hook for service in group for hook in service.after),
        options=Options(**options),
        given=frozenset().union(*(service.given for service in group)),
        reload=_united_reload(group),
        parameters=_unique(parameter for service in group for parameter in service.parameters),
    )


def _united_inits(resource: str, group: list[Service]) -> tuple[Init, ...]:
    first = group[0]
    by_command: dict[tuple[str, ...], tuple[Init, Service]] = {}
    for service in group:
        for init in service.inits:
            # The united service runs at the lowest step, where an init may find its prerequisites missing.
            if init.command not in by_command and service.step != first.step:
                raise _conflict(resource, "`step`, which would run an `init` too early", first, service)
            same, other = by_command.setdefault(init.command, (init, service))
            if same != init:
                raise _conflict(resource, "the settings of the same `init` command", other, service)
    return tuple(init for init, _ in by_command.values())


def _united_bundle(specs: list[BundleSpec]) -> BundleSpec | None:
    if not specs:
        return None
    return BundleSpec(
        image=next((spec.image for spec in specs if spec.image is not None), None),
        options=next((spec.options for spec in specs if spec.options is not None), None),
        mounts=_unique(mount for spec in specs for mount in spec.mounts),
    )


def _united_reload(group: list[Service]) -> Reload | None:
    """Return how the resource reloads, or None if one service's files need a restart."""
    if any(service.config and not service.reload for service in group):
        return None
    return next((service.reload for service in group if service.reload), None)


def _require_one_definition(resource: str, group: list[Service]) -> None:
    settled: dict[str, tuple[object, Service]] = {}
    for service in group:
        for setting, value in _definition_settings(service).items():
            agreed, other = settled.setdefault(setting, (value, service))
            if agreed != value:
                raise _conflict(resource, setting, other, service)


def _definition_settings(service: Service) -> dict[str, object]:
    """Return what a service says about its resource's definition, under the names that a message uses."""
    settings: dict[str, object] = {"`reload`": service.reload}
    owner = "whether `bundle` or `init.roll` owns the definition"
    if any(init.roll for init in service.inits):
        settings[owner] = "init"
    elif service.parameters or service.bundle:
        settings[owner] = "bundle"
    for _, name, value in service.parameters:
        settings[f"the parameter `{name}`"] = value or ""
    if spec := service.bundle:
        settings["`bundle.image`"] = spec.image
        settings["`bundle.options`"] = spec.options
        for mount in spec.mounts:
            settings[f"the mount at {os.path.normpath(mount.target)!r}"] = mount
    return {name: value for name, value in settings.items() if value is not None}


def _conflict(resource: str, setting: str, one: Service, other: Service) -> InputError:
    both = f"{other.name!r} and {one.name!r} ({one.where})"
    return fault(other.where, f"{both} share {resource!r} but differ on {setting}; make them agree")


def _unique(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))
