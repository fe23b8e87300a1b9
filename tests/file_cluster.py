"""A cluster in a file: Pacemaker's own tools on a CIB, and a clock that moves only when everyone sleeps.

`crm_simulate` plays every transition. All that is written here is what the daemons and the agents would add:
promotion scores, fail counts, and what a probe finds. It shares no code with the product's planner.
"""

import calendar
import contextlib
import fcntl
import io
import itertools
import os
import re
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from lab.cluster import resources
from lab.host import FILES
from pcmk_restart.cli import commands
from pcmk_restart.system.machine import Machine
from tests.files import Ran

NODES = ("node-0", "node-1", "node-2")
EACH_ONCE = dict.fromkeys(NODES, 1)
LONGEST = 3600  # seconds of its clock that a test may use up
_PLAYED = re.compile(r"Resource action: (\S+)\s+(\S+?)(=\d+)? on (\S+)")
_answers = {}  # what the tools made of each input, since many tests pass through the same states


class Killed(BaseException):
    pass


class Action(NamedTuple):
    time: float
    resource: str  # top-level
    unit: str
    operation: str
    host: str
    parameters: dict
    failed: bool


def empty(nodes=NODES, stickiness=None):
    listed = "".join(f'<node id="{n}" uname="{name}"/>' for n, name in enumerate(nodes, 1))
    member = 'in_ccm="true" crmd="online" join="member" expected="member"'
    states = "".join(
        f'<node_state id="{n}" uname="{name}" {member}><lrm id="{n}"><lrm_resources/></lrm></node_state>'
        for n, name in enumerate(nodes, 1)
    )
    sticky = f'<nvpair id="sticky" name="resource-stickiness" value="{stickiness}"/>' * bool(stickiness)
    return (
        '<cib crm_feature_set="3.16.1" validate-with="pacemaker-3.9" epoch="1" num_updates="0" '
        'admin_epoch="0" '
        'have-quorum="1" dc-uuid="1"><configuration><crm_config><cluster_property_set '
        'id="cib-bootstrap-options">'
        '<nvpair id="no-fencing" name="stonith-enabled" value="false"/></cluster_property_set></crm_config>'
        f"<nodes>{listed}</nodes><resources/><constraints/>"
        f'<rsc_defaults><meta_attributes id="defaults">{sticky}</meta_attributes></rsc_defaults>'
        f"</configuration><status>{states}</status></cib>"
    )


def shape(kind, name=None, nodes=NODES):
    """A resource of the lab's catalogue."""
    return resources.CATALOGUE[kind](name or kind, nodes).xml


def _tool(argv, data=b"", **env):
    return subprocess.run(argv, input=data, capture_output=True, env={**os.environ, **env}, timeout=120)


def _instant(text):
    return calendar.timegm(time.strptime(text.rstrip("Z"), "%Y-%m-%d %H:%M:%S"))


def _drop(elements):
    for each in list(elements):
        each.getparent().remove(each)


class FileCluster:
    def __init__(self, folder, xml=None):
        self._is_locked = False
        self.folder, self.path = folder, folder / "cluster.xml"
        self.path.write_text(xml or empty())
        self.time = self.born = float(int(time.time()))
        self.log, self.writes = [], []
        self.faults = {}  # by unit, operation and host: a test on the action's parameters
        self.fault_code = 1  # what the actions in `faults` answer
        self.scores = {}  # by host: the promotion score that an agent gives instead of its usual one
        self.programs = {}  # by name: a function from the node and the arguments to a code and an output
        self.dc = NODES[0]  # by the controllers. The CIB names the first node, whatever this is
        self.skews = {}  # by node: the seconds by which its daemons' clock is ahead
        self.frozen_until = 0.0  # Pacemaker does nothing before then
        self.after_transition = lambda: None
        self._found, self._settled = set(), None
        self._sleepers, self._turn = {threading.current_thread(): self.time}, threading.Condition()
        self._awake = threading.current_thread()

    # What an operator can do

    @property
    def root(self):
        return etree.fromstring(self.path.read_bytes(), etree.XMLParser(remove_blank_text=True))

    @contextlib.contextmanager
    def locked(self):
        """Keeps out an init command, which is a real process and writes the file under `flock`."""
        if self._is_locked:
            yield
            return
        with self.path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    @contextlib.contextmanager
    def editing(self, *, configuration=True):
        root = self.root
        yield root
        counter = "epoch" if configuration else "num_updates"
        root.set(counter, str(int(root.get(counter, 0)) + 1))
        self.path.write_bytes(etree.tostring(root))

    def add(self, *wanted, settle=True):
        """Resources and constraints, as XML or by their names in the lab's catalogue."""
        with self.editing() as root:
            nodes = root.xpath("configuration/nodes/node/@uname")
            xml = "".join(each if "<" in each else shape(each, nodes=nodes) for each in wanted)
            for each in etree.XML(f"<all>{xml}</all>"):
                root.find(
                    f"configuration/{'constraints' if each.tag.startswith('rsc_') else 'resources'}"
                ).append(each)
        if settle:
            self.settle()
            self.log.clear()
        return self

    def set(self, owner, tag, **values):
        """Meta or instance attributes of a resource or, by its name, a node. None removes."""
        with self.editing() as root:
            (element,) = root.xpath("configuration//*[@id=$n or @uname=$n][not(self::resource_ref)]", n=owner)
            self._pairs(
                element,
                tag,
                {name.replace("_", "-") if tag[0] == "m" else name: v for name, v in values.items()},
            )

    def lose(self, node):
        with self.editing(configuration=False) as root:
            state = root.find(f"status/node_state[@uname='{node}']")
            state.attrib.update({"in_ccm": "false", "crmd": "offline", "join": "down", "expected": "down"})
            state[:] = []

    def fail(self, unit, operation, host, when=lambda parameters: True):
        self.faults[unit, operation, host] = when

    def run(self, *arguments, on="node-0", **options):
        """The real command line, with --json."""
        return self.spawn(*arguments, on=on, **options).ends()

    def spawn(self, *arguments, on="node-0", **options):
        return Caller(self, on, arguments, **options)

    def sleep(self, seconds):
        """Hand over to whoever wakes first. Pacemaker plays one transition each time that the clock moves."""
        me = threading.current_thread()
        with self._turn:
            self._sleepers[me] = self.time + seconds
            self._hand_over()
            assert self._turn.wait_for(lambda: self._awake is me, 600)
        if self._sleepers[me] > self.time:
            self.time = self._sleepers[me]
            assert self.time < self.born + LONGEST, "it never ends"
            if self.time >= self.frozen_until:
                with self.locked():
                    self._play()

    def settle(self):
        for _ in range(20):
            if not self._play():
                return
        raise AssertionError("Pacemaker does not come to rest")

    def _hand_over(self):
        self._awake = min(self._sleepers, key=self._sleepers.get)
        self._turn.notify_all()

    # What a judge can see

    def actions(self, resource, *operations):
        """On its service, and not on a bundle's plumbing, unless that is all there is."""
        own = [each for each in self.log if each.resource == resource and each.operation in operations]
        inner = self.root.xpath("configuration/resources/bundle[@id=$id]/primitive/@id", id=resource)
        return [each for each in own if not inner or each.unit in inner]

    def starts(self, resource, unit=None):
        return dict(Counter(a.host for a in self.actions(resource, "start") if unit in (None, a.unit)))

    def most_down(self, resource):
        down, most = set(), 0
        for each in self.actions(resource, "stop", "start"):
            down = down | {each.host} if each.operation == "stop" or each.failed else down - {each.host}
            most = max(most, len(down))
        return most

    def roles(self, resource):
        from lab.cluster.status import Status

        shown = self._on_copy(["crm_mon", "--output-as=xml", "--inactive"], self.path)
        return dict(Status(shown.stdout.decode()).roles(resource))

    def primary(self, resource):
        (only,) = [host for host, role in self.roles(resource).items() if role == "Promoted"]
        return only

    def configuration(self):
        sections = self.root.xpath("configuration/resources | configuration/constraints")
        return [
            (each.tag, dict(each.attrib) if isinstance(each.tag, str) else each.text)
            for s in sections
            for each in s.iter()
        ]

    def ours(self, *kinds):
        prefixes = tuple(f"pcmk-restart-{kind}" for kind in kinds)
        return [name for name in self.root.xpath("*//@id") if name.startswith(prefixes)]

    def leftovers(self):
        """All of ours but the records that are meant to stay, and the mounts that `update` has added."""
        return sorted({*self.ours("")} - {*self.ours("note", "history", "rollover", "mount", "token")})

    # The tools, as a caller finds them

    def answer(self, node, argv, data, env):
        if argv[0] == "unshare":
            argv = list(itertools.dropwhile(lambda word: word.startswith("--"), argv[1:]))
        tool, options = argv[0], dict(each.partition("=")[::2] for each in argv[1:])
        if tool in self.programs:
            code, output = self.programs[tool](node, argv[1:])
            return subprocess.CompletedProcess(argv, code, *(b"", output.encode())[:: 1 if code else -1])
        if "--empty" in options:
            output = b'<cib crm_feature_set="3.16.1" validate-with="pacemaker-3.9"><configuration/></cib>'
            return subprocess.CompletedProcess(argv, 0, output, b"")
        if tool == "crm_mon":
            return self._on_copy(argv, Path(env["CIB_file"]))
        if tool == "crm_simulate":
            return self._on_copy(
                argv, Path(options["--xml-file"]), options["--save-graph"], options["--save-output"]
            )
        output, code = b"", 0
        if tool == "cibadmin" and "--no-children" in options and "--node" not in options:
            return _tool(argv, CIB_file=str(self.path))
        if tool == "cibadmin" and "--no-children" in options:
            stamp = time.ctime(self.time + self.skews.get(options["--node"], 0))
            output = f'<cib cib-last-written="{stamp}"/>'.encode()
        elif tool == "cibadmin" and "--query" in options:
            output = self.path.read_bytes()
        elif "/cib/nothing" in options:
            code = 105
        elif "--dc_lookup" in options:
            output = f"Designated Controller is: {self.dc}\n".encode()
        elif tool == "crmadmin" and options["--status"] != self.dc:
            output = b"S_NOT_DC"
        elif tool == "crmadmin":
            output = b"S_IDLE" if self.time >= self.frozen_until else b"S_TRANSITION_ENGINE"
        elif "--show-metadata" in options:
            return _tool([FILES / "agent", "meta-data"])
        elif tool == "crm_resource":
            self.writes.append(argv[1])
            self._forget(options["--resource"], options["--node"], everything="--refresh" in options)
        elif tool in ("cibadmin", "crm_attribute"):
            self.writes.append(argv[1])
            running = self._running()
            done = _tool(argv, data, CIB_file=str(self.path))
            self._found |= running - self._running()  # erasing its history stops nothing
            return done
        else:
            raise FileNotFoundError(2, "No such file or directory")
        return subprocess.CompletedProcess(argv, code, output, b"")

    def _on_copy(self, argv, source, *outputs):
        """These tools read the real clock, so the ends of date rules are put on its right side."""
        root = etree.fromstring(source.read_bytes())
        for each in root.iterfind(".//date_expression[@end]"):
            each.set(
                "end",
                "2000-01-01 00:00:00Z" if _instant(each.get("end")) <= self.time else "2999-01-01 00:00:00Z",
            )
        for each in root.iterfind("configuration/resources/template[@description]"):
            each.set("description", "")
        for name in ("epoch", "num_updates", "cib-last-written"):
            root.set(name, "1")
        key = (*(each.partition("=/")[0] for each in argv), data := etree.tostring(root))
        if key not in _answers:
            copy = source if outputs else self.folder / "copy.xml"
            copy.write_bytes(data)
            done = _tool(
                argv, CIB_shadow_dir=str(self.folder), **({} if outputs else {"CIB_file": str(copy)})
            )
            _answers[key] = (
                done,
                {n: Path(each).read_bytes() for n, each in enumerate(outputs) if os.path.exists(each)},
            )
        for number, content in _answers[key][1].items():
            Path(outputs[number]).write_bytes(content)
        return _answers[key][0]

    def _running(self):
        lasts = "status//lrm_rsc_op[@id=concat(../@id,'_last_0') and @operation!='stop' and @rc-code!='7']"
        found = self.root.xpath(lasts)
        return {(last.getparent().get("id"), last.xpath("ancestor::node_state/@uname")[0]) for last in found}

    def _forget(self, name, node, *, everything):
        with self.editing(configuration=False) as root:
            name, state = name.partition(":")[0], root.find(f"status/node_state[@uname='{node}']")
            inside = root.xpath("configuration/resources//*[@id=$id]//@id", id=name)
            for history in list(state.iter("lrm_resource")):
                unit = history.get("id")
                counts = [
                    p for p in state.iter("nvpair") if p.get("name").partition("#")[0] == f"fail-count-{unit}"
                ]
                if (unit in (name, *inside) or unit.startswith(f"{name}-")) and (everything or counts):
                    last = history.find(f"*[@id='{unit}_last_0']")
                    if last is not None and last.get("operation") != "stop" and last.get("rc-code") != "7":
                        self._found.add((unit, node))
                    _drop([history, *counts])

    # Pacemaker's part

    def _play(self):
        """One transition. False if there was nothing to do."""
        root = self.root
        ends = root.xpath("//date_expression/@end")
        state = (
            re.sub(
                rb' (epoch|num_updates|cib-last-written|description|end)="[^"]*"', b"", etree.tostring(root)
            ),
            [_instant(each) > self.time for each in ends],
        )
        if state == self._settled:
            return False
        played, after = self._transition(
            root, [f"{unit}_monitor_0@{node}=0" for unit, node in sorted(self._found)]
        )
        doomed = [
            each
            for each in played
            if self.faults.get((each[1].unit, each[1].operation, each[1].host), lambda _: False)(
                each[1].parameters
            )
        ]
        if doomed:
            played, after = self._transition(
                root, [f"{a.unit}_{a.operation}_0@{node}={self.fault_code}" for node, a in doomed]
            )
        if not played:
            self._settled = state
            return False
        with self.editing(configuration=False) as root:
            before = set(root.xpath("status//lrm_rsc_op/@transition-key"))
            true_ends = {each.get("id"): each.get("end") for each in root.iterfind("status//date_expression")}
            root.replace(root.find("status"), after.find("status"))
            for each in root.iterfind("status//date_expression"):
                each.set("end", true_ends.get(each.get("id"), each.get("end")))
            for entry in (
                each for each in root.iter("lrm_rsc_op") if each.get("transition-key") not in before
            ):
                # The simulator's keys repeat, and a real cluster's do not.
                number, _, code, rest = entry.get("transition-key").split(":")
                key = f"{number}:{len(self.log)}:{code}:{rest}"
                entry.attrib.update(
                    {
                        "transition-key": key,
                        "transition-magic": entry.get("transition-magic").partition(";")[0] + f";{key}",
                    }
                )
                entry.set("last-rc-change", str(int(time.time())))
            # The simulator records a cancellation, where a real cluster erases what it cancelled.
            for entry in root.xpath("status//lrm_rsc_op[@operation='cancel']"):
                same = "../*[@interval=$interval and @call-id <= $call]"
                _drop(entry.xpath(same, interval=entry.get("interval"), call=entry.get("call-id")))
            for node, action in played:
                action = action._replace(failed=any(action == each for _, each in doomed))
                self.log.append(action)
                self._as_an_agent(root, node, action)
        self.after_transition()
        return True

    def _transition(self, root, outcomes):
        source, graph, result = (self.folder / name for name in ("now.xml", "graph.xml", "next.xml"))
        root.set("validate-with", "none")
        source.write_bytes(etree.tostring(root))
        files = [f"--xml-file={source}", f"--save-graph={graph}", f"--save-output={result}"]
        argv = ["crm_simulate", "--simulate", *files, *(f"--op-fail={each}" for each in outcomes)]
        said = self._on_copy(argv, source, graph, result).stdout.decode()
        planned, after = etree.parse(str(graph)), etree.parse(str(result)).getroot()
        hosts = {
            re.sub(r"-podman-(\d+)$", r"-\1", each.unit): each.host
            for each in self.log
            if "-podman-" in each.unit
        }
        for entry in root.xpath(
            "status/node_state//lrm_resource[contains(@id,'-podman-')]/*[@interval!='0']"
        ):
            hosts.setdefault(
                entry.getparent().get("id").replace("-podman", ""),
                entry.xpath("ancestor::node_state/@uname")[0],
            )
        played = []
        for unit, operation, interval, node in _PLAYED.findall(said):
            unit, operation = (
                unit.partition(":")[0],
                "probe" if (operation, interval) == ("monitor", "") else operation,
            )
            if "-podman-" in unit and operation == "start":
                hosts[unit.replace("-podman", "")] = node
            found = planned.xpath(
                "//rsc_op[@on_node=$n and @operation=$o and primitive/@id=$u]/attributes",
                n=node,
                o=operation,
                u=unit,
            )
            tops = root.xpath(
                "configuration/resources/*[.//@id=$id or @id=$bundle]/@id",
                id=unit,
                bundle=re.sub(r"(-podman)?-\d+$", "", unit),
            )
            values = {k: v for each in found[:1] for k, v in each.items() if not k.lower().startswith("crm_")}
            played.append(
                (
                    node,
                    Action(
                        self.time,
                        tops[0] if tops else unit,
                        unit,
                        operation,
                        hosts.get(node, node),
                        values,
                        False,
                    ),
                )
            )
        return played, after

    def _as_an_agent(self, root, node, action):
        def attributes(name, **values):
            self.set_transient(root, name, values)

        unit, operation = action.unit, action.operation
        if operation == "probe" and (unit, node) in self._found:
            self._found.remove((unit, node))
            attributes(node, **{f"fail-count-{unit}#monitor_0": None})
        if action.failed:
            attributes(node, **{f"fail-count-{unit}#{operation}_0": "INFINITY"})
        elif operation == "stop" and "-podman-" in unit:  # a guest forgets all when it goes
            _drop(root.xpath("status/node_state[@uname=$guest]/*", guest=unit.replace("-podman", "")))
        promotable = (
            "configuration/resources/*[@id=$top and .//primitive/@id=$unit][podman/@promoted-max or "
            "*/*/@name='promotable']"
        )
        is_permanent = root.xpath("configuration/nodes//nvpair[@name=$name]", name=f"master-{unit}")
        usual = {"start": 5, "demote": 5, "promote": 10, "stop": None}
        if (
            operation in usual
            and not action.failed
            and root.xpath(promotable, top=action.resource, unit=unit)
        ):
            score = usual[operation] and self.scores.get(action.host, usual[operation])
            if not is_permanent:
                attributes(action.host, **{f"master-{unit}": score})
            elif operation in ("promote", "demote"):  # as PAF does it
                owner = root.find(f"configuration/nodes/node[@uname='{node}']")
                self._pairs(
                    owner, "instance_attributes", {f"master-{unit}": 1001 if operation == "promote" else 1000}
                )

    def set_transient(self, root, node, values):
        """A node's transient attributes, in this copy of the CIB. None removes."""
        state = root.find(f"status/node_state[@uname='{node}']")
        if (holder := state.find("transient_attributes")) is None:
            holder = etree.SubElement(state, "transient_attributes", id=state.get("id"))
        self._pairs(holder, "instance_attributes", values, f"status-{state.get('id')}")

    @staticmethod
    def _pairs(owner, tag, values, name=None):
        holder = next(
            (each for each in owner.iterchildren(tag) if "pcmk-restart" not in each.get("id")), None
        )
        holder = (
            etree.SubElement(owner, tag, id=name or f"set-{owner.get('id')}-{tag}")
            if holder is None
            else holder
        )
        for key, value in values.items():
            _drop(each for each in holder if each.get("name") == key)
            if value is not None:
                etree.SubElement(
                    holder,
                    "nvpair",
                    id=re.sub(r"[^\w.-]", "_", f"{holder.get('id')}-{key}"),
                    name=key,
                    value=str(value),
                )


class Caller(Machine):
    """One run of the command on one node. It begins when the test next sleeps, or calls `ends`."""

    def __init__(self, cluster, node, arguments, *, skew=0, killed_after=None, on_write=None):
        """`on_write` is called before each write, with the number of those before it. It may raise."""
        self.cluster, self.node, self.skew, self.writes = cluster, node, skew, 0
        self._killed_after, self._on_write = killed_after, on_write or (lambda number: None)
        self.is_dead, self.frozen_until, self._outcome = False, 0.0, None
        self._thread = threading.Thread(
            target=self._main, args=([str(each) for each in arguments],), daemon=True
        )
        cluster._sleepers[self._thread] = cluster.time
        self._thread.start()

    def ends(self):
        """None if it was killed."""
        while self._thread in self.cluster._sleepers:
            self.cluster.sleep(1)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _main(self, arguments):
        cluster = self.cluster
        with cluster._turn:
            cluster._turn.wait_for(lambda: cluster._awake is self._thread, 600)
        self._streams = io.StringIO(), io.StringIO()
        own_flags = 3 if arguments[0] == "--manifest" else 1  # where the command's own begin
        try:
            with self._speaking():
                code = commands.run([*arguments[:own_flags], "--json", *arguments[own_flags:]], self)
            self._outcome = Ran(code, *(each.getvalue() for each in self._streams))
        except Killed:
            pass
        except BaseException as error:
            self._outcome = error
        print(*arguments, "on", self.node, "\n", self._streams[1].getvalue())
        with cluster._turn:
            del cluster._sleepers[self._thread]
            cluster._hand_over()

    @contextlib.contextmanager
    def _speaking(self):
        with contextlib.ExitStack() as self._voice:
            self._take_streams()
            yield

    def _take_streams(self):
        self._voice.enter_context(contextlib.redirect_stdout(self._streams[0]))
        self._voice.enter_context(contextlib.redirect_stderr(self._streams[1]))

    def now(self):
        return self.cluster.time + self.skew

    def monotonic(self):
        return self.cluster.time

    def join(self, thread, seconds):
        """Work in the background takes none of this clock's time, however busy the real machine is."""
        thread.join(120)

    def hostname(self):
        return self.node

    def sleep(self, seconds):
        self._voice.close()
        self.cluster.sleep(max(seconds, 0.5))
        while self.cluster.time < self.frozen_until:
            self.cluster.sleep(1)
        self._take_streams()

    def run(self, argv, timeout, data=b"", env=None):
        is_write = argv[1] in (
            "--modify",
            "--delete-all",
            "--patch",
            "--cleanup",
            "--refresh",
            "--name=standby",
        )
        if self.is_dead:
            raise Killed
        if is_write and (refusal := self._on_write(self.writes)):
            return subprocess.CompletedProcess(argv, refusal, b"", b"")
        with self.cluster.locked():
            done = self.cluster.answer(self.node, list(argv), data, env or {})
        self.writes += is_write
        if is_write and self.writes == self._killed_after:
            self.is_dead = True
            raise Killed
        return done
