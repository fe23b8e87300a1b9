"""Asks before harm: whether a resource would start, or reload, on this node, with the files that it has.

1. The image or the unit is there.
2. A well-known server tests its configuration.
3. Where the resource runs, each OCF agent validates its parameters.

These are safeguards beside the proof of each replica. So where they cannot be asked, the run goes on.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import PurePosixPath

from ..agents.base import Reply
from ..decide.checks import servers, surroundings, validation
from ..decide.checks.servers import ConfigTest
from ..decide.checks.validation import Start
from ..formats import Element, definition, secrets
from ..model.snapshot import Resource, Snapshot
from ..model.verdicts import End, overridable, refused
from ..reasons import Reason
from ..system import containers, metadata, proc, units
from ..system.containers import NoAnswer
from ..system.probes import Launch, Place
from ..system.tools import Tools
from .answers import Objections
from .questions import Question, Topic


class BeforeStart:
    def __init__(
        self,
        tools: Tools,
        snapshot: Snapshot,
        resource: Resource,
        node: str,
        question: Question,
        new: Element | None,
    ) -> None:
        """`new` is a definition that is yet to be written."""
        self._tools, self._snapshot, self._resource, self._node = tools, snapshot, resource, node
        self._member, self._is_reload = question.member, question.topic is Topic.RELOAD
        self._validates = question.topic is Topic.START
        self._replica = next(iter(resource.on([node])), None)
        self._place = Place(tools.machine, self._replica.container if self._replica else None)
        self._current = definition.of(snapshot.known_cib.element(resource.id))
        self._target = self._current if new is None else new
        self._doubts: list[str] = []  # about a "no" that nothing explains

    def objections(self) -> Objections:
        """Return those of the first test that has any."""
        for test in (self._test_image, self._test_plain_container, self._test_services, self._validate_all):
            with contextlib.suppress(NoAnswer):
                if refusals := list(test()):
                    return Objections(refusals, self._doubts)
        return Objections([], self._doubts)

    def _test_image(self) -> Iterator[End]:
        engine = str(definition.engine(self._target).tag)
        if (
            self._image
            and not self._is_reload
            and not containers.image_id(self._tools.machine, engine, self._image)
        ):
            message = f"There is no image {self._image} on {self._node}."
            advice = "Pull it on every node that runs a replica."
            yield refused(
                Reason.IMAGE_MISSING,
                message,
                advice,
                overridable(Reason.IMAGE_MISSING, "let the agent pull it"),
            )

    def _is_telling(self) -> bool:
        """Whether this node, or the running container, has the programs and files of the next start."""
        if not self._resource.is_bundle:
            return True
        return self._is_container_telling() and (self._is_reload or self._keeps_image_and_mounts())

    def _is_container_telling(self) -> bool:
        """Return whether the next container will be like the running one, but perhaps for its image."""
        is_running = (
            self._replica is not None and self._replica.host is not None and not self._replica.outdated
        )
        return is_running and validation.keeps_container(self._current, self._target)

    def _test_services(self) -> Iterator[End]:
        agents = {part.name: part.agent for part in self._resource.parts}
        primitives = {each.get("id", ""): each for each in self._target.iter("primitive")}
        names = list(primitives)
        for name in names[names.index(self._member) if self._member in names else 0 :]:
            agent, node = agents.get(name, ""), (self._replica and self._replica.guest) or self._node
            values = self._snapshot.known_cib.parameters(name if self._is_reload else primitives[name], node)
            with contextlib.suppress(NoAnswer):
                if (servers.program_of(agent) or units.name_of(agent)) and self._is_telling():
                    yield from self._test_service(agent, values)

    def _test_service(self, agent: str, values: dict[str, str]) -> Iterator[End]:
        unit = self._unit_of(agent)
        if unit and (unit.is_masked or unit["LoadState"] != "loaded") and not self._is_reload:
            yield self._unit_is_missing(unit)
            return
        if agent.startswith("ocf:"):
            test = servers.of_agent(agent, values)
        elif unit:
            test = servers.of_unit(agent, unit.command, unit.environment, unit["User"])
        else:
            master = servers.master_of(self._place.processes(), agent, values)
            test = servers.of_process(master) if master else None
        if test:
            yield from self._judge(test, self._place.run_test(test))

    def _unit_of(self, agent: str) -> units.Unit | None:
        """Return the unit behind an agent, if systemd is known to be what runs it."""
        with contextlib.suppress(NoAnswer):
            if (name := units.name_of(agent)) and not self._place.container and proc.sees_the_node():
                unit = units.show(self._tools.machine, name)
                return unit if agent.startswith("systemd:") or unit["LoadState"] != "not-found" else None
        return None

    def _unit_is_missing(self, unit: units.Unit) -> End:
        state = "masked" if unit.is_masked else unit["LoadState"].replace("-", " ")
        mend = shlex.join(["systemctl", "unmask" if unit.is_masked else "status", unit.name])
        return refused(
            Reason.NOT_INSTALLED,
            f"{self._resource.id} would not start on {self._node}: the unit {unit.name} is {state}.",
            f"Run there: {mend}",
            overridable(Reason.NOT_INSTALLED),
        )

    def _validate_all(self) -> Iterator[End]:
        if not (self._validates and self._replica and self._is_telling()):
            return
        for start in validation.starts(
            self._snapshot, self._resource, self._replica, self._target, self._member
        ):
            with contextlib.suppress(NoAnswer):
                if start.agent.startswith("ocf:"):
                    yield from self._validate(start)

    def _test_plain_container(self) -> Iterator[End]:
        if self._resource.kind != "bundle" or not self._is_container_telling():
            return
        master = servers.master_of(self._place.processes(), None, {})
        test = servers.of_process(master) if master else None
        if test is None:
            return
        if self._is_reload:
            yield from self._judge(test, self._place.run_test(test))
            yield from self._replaced_files(test)
            return
        launch = self._launch
        if not servers.reads_from_mounts(test, launch.mounts):
            return  # the next container makes its own copy of the files
        if self._keeps_image_and_mounts():
            yield from self._judge(test, self._place.run_test(test))
        elif launch.command and PurePosixPath(launch.command[0]).name == test.program.value:
            yield from self._judge(test, self._place.run_test_in_new_container(test, launch, self._image))

    def _replaced_files(self, test: ConfigTest) -> Iterator[End]:
        """Refuse a reload that would read an old file again, and so seem to have taken the new one."""
        for target in set(test.files).intersection(self._place.stale_mounts(self._launch)):
            yield refused(
                Reason.INVALID_CONFIG,
                f"{self._launch.mounts[target]} has been replaced on {self._node}, and the container still "
                f"has the old file mounted, so a reload would not read the new one.",
                f"Use: pcmk-restart restart {self._resource.id} --local",
            )

    @property
    def _image(self) -> str:
        return definition.engine(self._target).get("image", "")

    def _keeps_image_and_mounts(self) -> bool:
        """Return whether the running container sees the programs and files that the next one will."""
        machine, name = self._place.machine, self._place.container or ""
        running = containers.inspect(machine, name)
        named = containers.image_id(machine, containers.engine_of(name), self._image)
        if running is None or running.image != named:
            return False
        return not self._place.stale_mounts(self._launch)

    def _judge(self, test: ConfigTest, reply: Reply) -> Iterator[End]:
        if test.program.is_rejection(reply.code) and not self._lacks_what_will_move(reply):
            yield refused(
                Reason.INVALID_CONFIG,
                f"{test.program.title} rejects the configuration of {self._resource.id} on {self._node}: "
                f"{secrets.scrubbed(servers.complaint(reply.output), ())}.",
                "Correct it, and run this again.",
                overridable(Reason.INVALID_CONFIG),
            )

    def _lacks_what_will_move(self, reply: Reply) -> bool:
        snapshot, node = self._snapshot, self._node
        tied = surroundings.tied_to(snapshot, self._resource)
        absent = (
            each for other in tied for each in surroundings.filesystems(snapshot, other, node, mounted=False)
        )
        here = {address for other in tied for address in surroundings.addresses(snapshot, other, node)}
        elsewhere = set(surroundings.addresses_near(snapshot, self._resource)) - here
        return servers.lacks_only(
            reply.output, [os.path.realpath(each.directory) for each in absent], elsewhere
        )

    def _run_validation(self, start: Start, values: Mapping[str, str]) -> Reply:
        cib = validation.as_cib(start, values)
        return self._place.validate(start.primitive, cib, writes=start.validation_writes)

    def _validate(self, start: Start) -> Iterator[End]:
        reply = self._run_validation(start, start.values)
        rejection = validation.rejection(reply.code)
        if rejection is None or not all(map(self._lasts, validation.replaced_files(start))):
            return
        private = metadata.private_names(self._tools, self._snapshot, self._resource.id, self._node)
        said = validation.complaint(start, reply.output, private)
        answer = f'"{rejection.words}" ({said})' if said else f'"{rejection.words}"'
        what = f"The agent of {start.primitive} answers {answer} on {self._node}"
        if self._running_values_pass(start):
            yield _invalid(f"{what} to the new parameters.", "Correct them, and run this again.")
        elif not rejection.may_concern_a_file:
            return
        elif self._files_explain(start, reply):
            yield _invalid(f"{what}, so it would not start there.", "Correct that, and run this again.")
        else:
            self._doubts.append(f"{what}, although it runs there, so that was ignored.")

    def _running_values_pass(self, start: Start) -> bool:
        if not start.has_new_values:
            return False
        return self._run_validation(start, start.running_values).code == 0

    def _files_explain(self, start: Start, reply: Reply) -> bool:
        files = validation.files_among_values(start) | validation.files_named_in(reply.output)
        changed = self._place.change_times(sorted(filter(self._lasts, files)))
        return validation.is_explained_by_files(start, reply.output, changed)

    def _lasts(self, path: str) -> bool:
        """Return whether a file will be the same at the start. A new container may make its own anew."""
        return not self._place.container or validation.is_mounted(path, self._launch.mounts)

    @cached_property
    def _launch(self) -> Launch:
        return self._place.launch()


def _invalid(message: str, advice: str) -> End:
    return refused(Reason.INVALID_PARAMETERS, message, advice, overridable(Reason.INVALID_PARAMETERS))
