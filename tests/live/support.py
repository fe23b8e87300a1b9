"""Running the product on a lab node, and changing a cluster as an operator would."""

import json
import subprocess
import time
from xml.etree.ElementTree import tostring

MANIFEST = "/etc/services.yaml"
QUICK = "--min-healthy", "1"
EACH_ONCE = {"node-0": 1, "node-1": 1, "node-2": 1}


class Run:
    """`pcmk-restart COMMAND --json`, started at once. `ends` waits for it.

    To save time, the first replica is watched no longer than the others, unless it is to be the `canary`.
    """

    def __init__(
        self, cluster, command, *arguments, on="node-0", env=None, program="pcmk-restart", canary=False
    ):
        is_given = any(str(each).startswith("--min-healthy") for each in arguments)
        if (
            command in ("restart", "update", "push")
            and program == "pcmk-restart"
            and not (canary or is_given)
        ):
            arguments = ("--min-healthy", "5", *arguments)
        self.cluster, self.began = cluster, time.time()
        self.process = cluster.spawn(on, program, command, "--json", *arguments, env=env)

    def ends(self, *codes, deadline=240):
        try:
            self.stdout, self.stderr = self.process.communicate(timeout=deadline)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise AssertionError(f"still running after {deadline} s: {self.process.communicate()}") from None
        self.ended, self.code = time.time(), self.process.returncode
        print(self.stderr, self.stdout)
        assert "Traceback" not in self.stderr
        assert self.code in (codes or (0,))
        return self

    def has_printed(self, text):
        """Whether that is on its standard error by now."""
        try:
            return text in self.process.communicate(timeout=0.1)[1]
        except subprocess.TimeoutExpired as running:
            return text.encode() in (running.stderr or b"")

    def kill(self):
        self.process.kill()
        self.process.communicate(timeout=30)

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def result(self):
        (only,) = self.json["results"]
        return only

    @property
    def verdict(self):
        return self.result["outcome"], self.result["reason"]

    @property
    def nodes(self):
        return [step["node"] for step in self.result["steps"]]

    def starts(self, resource):
        """By node, since this run began, as the services themselves tell it."""
        return self.cluster.journal().starts(resource, self.began)

    def most_down(self, resource):
        return self.cluster.journal().most_down(resource, self.began)

    def reaches(self, resource, action, phase="begin", node=None, count=1):
        """Waits for that many such entries in the journal, and returns the last."""

        def entry():
            found = self.cluster.journal().select(resource, action, phase=phase, node=node, since=self.began)
            return found[count - 1] if len(found) >= count else None

        return self.cluster.until(entry, 120, f"the {phase} of {resource}'s {action}")


def manifest(cluster, *services):
    for node in cluster.nodes:
        cluster.path(node, MANIFEST).write_text(json.dumps({"services": services}))


def apply(cluster, *arguments, **options):
    return Run(cluster, "apply", MANIFEST, *arguments, **options)


def status(cluster, resource, on="node-0"):
    (only,) = Run(cluster, "status", resource, on=on).ends().json["resources"]
    return only


def epoch(cluster):
    """Goes up with every write to the configuration."""
    return int(cluster.cib().get("epoch"))


def configuration(cluster):
    """The operator's part of it, as text."""
    root = cluster.cib().find("configuration")
    others = ("pcmk-restart-", "cib-bootstrap-options-last-lrm-refresh")  # Pacemaker stamps every cleanup
    for parent in root.iter():
        parent[:] = [child for child in parent if not child.get("id", "").startswith(others)]
        parent.text = parent.tail = None
    return tostring(root, "unicode").replace("><", ">\n<")


def definitions(cluster):
    """All of <resources> and <constraints>, ours included."""
    sections = (cluster.cib().find(f"configuration/{name}") for name in ("resources", "constraints"))
    return [(each.tag, each.attrib) for section in sections for each in section.iter()]


def ours(cluster, *kinds):
    """The ids of the product's elements in the CIB."""
    prefixes = tuple(f"pcmk-restart-{kind}" for kind in kinds or ("",))
    return [each.get("id") for each in cluster.cib().iter() if each.get("id", "").startswith(prefixes)]


def leftovers(cluster):
    return ours(cluster, "down", "demote", "pin", "hold", "run", "cancel")


def set_meta(cluster, resource, name, value):
    """Also on the primitive in a bundle, which crm_resource cannot address."""
    tag = cluster.cib().find(f"configuration/resources//*[@id='{resource}']").tag
    pair = f'<nvpair id="{resource}-test-{name}" name="{name}" value="{value}"/>'
    xml = f'<{tag} id="{resource}"><meta_attributes id="{resource}-test">{pair}</meta_attributes></{tag}>'
    cluster.ask("cibadmin", "--modify", "--xml-text", xml)


def clear_meta(cluster, resource):
    cluster.ask("cibadmin", "--delete", "--xml-text", f'<meta_attributes id="{resource}-test"/>')


def set_node(cluster, node, name, value):
    cluster.ask("crm_attribute", "--node", node, "--name", name, "--update", value)


def sticky(cluster):
    """As most real clusters are. Otherwise Pacemaker moves resources to even out the load."""
    cluster.ask("crm_attribute", "--type", "rsc_defaults", "--name", "resource-stickiness", "--update", "100")


def primary(cluster, resource):
    (only,) = [node for node, role in cluster.roles(resource).items() if role == "Promoted"]
    return only


def other_than(cluster, *nodes):
    return next(node for node in cluster.nodes if node not in nodes)
