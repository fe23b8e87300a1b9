#!/usr/bin/python
# SPDX-License-Identifier: Apache-2.0
"""Runs `pcmk-restart --json` on the host. Keep to Python 3.6: old hosts run the command in a container."""

DOCUMENTATION = r"""
module: run
short_description: Restart Pacemaker resources one replica at a time
version_added: 0.1.0
author: The pcmk-restart project
description:
  - Runs one command of C(pcmk-restart) on a cluster node, and returns what it came to.
  - By default each host restarts only its own replica, and the hosts of a cluster take turns through a lease
    in its CIB. So a play needs neither C(run_once) nor C(serial), and may cover several clusters.
requirements:
  - The C(pcmk-restart) command on the host, and the privileges to change the cluster.
attributes:
  check_mode:
    description: Reports what would change, and fails where the real run would be refused.
    support: full
    details:
      - The commands that have a C(--dry-run) plan. Init commands do not run, so their changes are missing.
      - C(recover) and C(cancel) look for the runs that they would act on.
      - C(status), C(history) and C(wait) change nothing, and run as usual.
  diff_mode:
    description: Shows how C(update) and C(apply) change a definition.
    support: full
options:
  command:
    description:
      - C(restart) restarts replicas, and verifies each before the next.
      - C(reload) has this node's replica read its files again, without a restart.
      - C(update) changes a definition, and rolls it on all nodes. Other hosts then find nothing to do.
      - C(push) rolls a configuration that was edited in a file. Other hosts then find nothing to do.
      - C(switchover) moves the primary to another replica.
      - C(drain) empties a node and leaves it in standby. C(undrain) waits until all serves again.
      - C(history) lists the last runs.
      - C(apply) runs a manifest's init commands, then restarts on this node what has changed.
      - C(wait) waits until a resource is ready, and fails early if it cannot be.
      - C(status) describes the cluster and its resources.
      - C(recover) finishes or undoes what a killed run left.
      - C(cancel) has a run stop after its current step.
      - C(install-observer) lets runs on other nodes see this one, after an installation by pip.
      - An option that the command does not take is an error.
    type: str
    required: true
    choices:
      [restart, reload, update, push, switchover, drain, undrain, apply, wait, status, history, recover,
       cancel, install-observer]
  resources:
    description:
      - Resources, by any name that C(crm_mon) shows.
      - Required for C(cancel), and for C(restart) without O(all).
      - C(reload), C(update), C(switchover) and C(wait) take exactly one.
      - C(status), C(history) and C(recover) take all if it is left out.
    type: list
    elements: str
    aliases: [resource]
  all:
    description:
      - For C(restart), every enabled resource but fencing devices, in place of O(resources).
      - For C(drain), only plan the drain and undrain of each node, in the best order.
    type: bool
  old_binaries:
    description: For C(restart), only replicas whose program or a library has been replaced since their start.
    type: bool
    version_added: 0.3.0
  file:
    description:
      - For C(push), a CIB or its configuration section, on the host.
      - C(push) takes the same limits, checks and hooks as C(update).
    type: path
    version_added: 0.3.0
  base:
    description: For C(push), that file before it was edited. Only the edits between the two are applied.
    type: path
    version_added: 0.3.0
  outdated:
    description: For C(restart), only replicas on an old definition, or on this node on an old image.
    type: bool
  local:
    description:
      - For C(restart) and C(wait), whether only this node's replica is meant.
      - Defaults to true for a C(restart) without O(nodes), and otherwise to false.
      - With false, every host that runs a C(restart) rolls the whole resource, so pick one host per cluster.
    type: bool
  nodes:
    description:
      - For C(restart), only the replicas on these nodes. C(wait) takes one.
      - C(drain) and C(undrain) need exactly one, by Pacemaker's name for it.
    type: list
    elements: str
    aliases: [node]
  strategy:
    description:
      - For C(restart) and C(update). The default is C(rolling).
      - C(all-at-once) stops every replica before it starts any. With C(restart) it needs O(local=false).
    type: str
    choices: [rolling, all-at-once]
  primary:
    description:
      - For C(restart) and C(update), what to do with a promoted replica that has unpromoted peers.
      - The default is C(switchover).
    type: str
    choices: [switchover, in-place, skip]
  max_unavailable:
    description:
      - How many replicas may be down at once, counting those that already are. The default is 1.
      - For C(restart), C(update), C(drain) and C(undrain).
    type: int
  health_cmd:
    description:
      - A shell command that succeeds if a replica serves.
      - For C(restart), C(reload), C(update), C(switchover), C(drain), C(undrain) and C(recover).
      - Ansible logs it like any option, so set C(no_log) on the task if it holds a password.
    type: str
  check_cmd:
    description:
      - A shell command that must succeed before anything changes.
      - For C(restart), C(reload), C(update), C(switchover), C(drain) and C(undrain).
    type: str
  before_each:
    description:
      - A shell command to run before each replica stops, moves or reloads.
      - For C(restart), C(reload), C(update), C(switchover), C(drain) and C(recover).
    type: str
  after_each:
    description:
      - A shell command to run after each replica is verified.
      - For C(restart), C(reload), C(update), C(switchover), C(undrain) and C(recover).
    type: str
  comment:
    description: Why. Shown by C(status), C(history) and syslog. For what changes something, but C(cancel).
    type: str
  min_healthy:
    description:
      - How long a replica must stay well, such as C(10) or C(2min).
      - For C(restart), C(reload), C(update), C(switchover), C(drain) and C(undrain).
      - The default is 30 seconds for the first of several replicas, and 5 for any other.
    type: str
  timeout:
    description:
      - The longest that each step or wait may take, such as C(90) or C(5min).
      - For C(restart), C(reload), C(update), C(switchover), C(drain), C(undrain) and C(wait).
      - The default comes from the resource's own timeouts. Waiting for another host's turn does not count.
    type: str
  if_changed:
    description: For C(restart) and C(reload), act on this node only if these files or folders have changed.
    type: list
    elements: path
  config_hash:
    description: For C(restart), like O(if_changed), given a digest or any text that changes with the files.
    type: str
  allow_collateral:
    description:
      - Accept that a dependent clone restarts on several nodes at once.
      - For C(restart), C(update), C(switchover), C(drain) and C(undrain).
    type: bool
  override:
    description:
      - Reasons for a refusal to go ahead despite, each as RV(reason) gives it, such as C(definition-failed).
      - For C(restart), C(reload), C(update), C(switchover), C(drain), C(undrain) and C(apply).
    type: list
    elements: str
    version_added: 0.2.0
  preflight:
    description:
      - Only plan, and make every check on every node. No resource is touched.
      - It adds a resource to the CIB for a moment, so check mode makes a plain dry run in its place.
      - For C(restart), C(reload), C(update), C(switchover), C(drain), C(undrain), C(push) and C(apply).
    type: bool
    version_added: 0.3.0
  force:
    description: Like O(override), with every reason that can be overridden, loss of data included.
    type: bool
  parallel:
    description: For C(restart) and C(apply), roll resources side by side where no constraint links them.
    type: bool
  signal:
    description: For C(reload), a signal for the container of a plain bundle, such as C(HUP). Or give O(cmd).
    type: str
  cmd:
    description:
      - For C(reload), a shell command that has the service read its files again.
      - With neither this nor O(signal), systemd reloads the resource's unit.
    type: str
  parameters:
    description:
      - For C(update), the agent's parameters to set, by name. A null or empty value removes one.
      - They are not logged, and a value whose name suggests a secret is masked in all that is returned.
    type: dict
  image:
    description: For C(update), a bundle's new image.
    type: str
  container_options:
    description: For C(update), a bundle's extra arguments for its container engine. Empty removes them.
    type: str
  mounts:
    description: For C(update), mounts to add or change, each as C(SOURCE:TARGET) or C(SOURCE:TARGET:OPTIONS).
    type: list
    elements: str
  unmounts:
    description: For C(update), the targets of mounts to remove.
    type: list
    elements: str
  rollback:
    description:
      - For C(update), go back to the definition before the last update that succeeded.
      - Give again any secret that the update changed, in O(parameters) or O(container_options).
      - A second one undoes the first, so pick one host per cluster.
    type: bool
  to:
    description:
      - For C(switchover), the new primary's node.
      - Without it, every host that runs the task moves the primary, so pick one host per cluster.
    type: str
  check:
    description: For C(status), fail unless all serves, passes its checks and can fail over.
    type: bool
  failover:
    description: For C(status), add to each resource what the loss of each of its nodes would do.
    type: bool
  role:
    description: For C(wait), the least role of the replicas, one of Started, Unpromoted and Promoted.
    type: str
  anywhere:
    description: For C(wait), a role that some replica must have as well.
    type: str
  manifest:
    description:
      - A manifest on the host. C(apply) applies it, and needs this or O(services).
      - The other commands take each service's checks, hooks and limits from it. The task's own options win.
      - For them, the default is C(/etc/pcmk-restart/services.yaml), if that exists.
    type: path
  services:
    description: In place of O(manifest), its C(services), written in the task. Use absolute paths.
    type: list
    elements: dict
  step:
    description: For C(apply), only the services of this step.
    type: int
  strict:
    description: For C(apply), fail if a service is disabled or unmanaged, instead of skipping it.
    type: bool
  cib:
    description:
      - A saved CIB on the host, to read instead of the cluster. What would change it is then only planned.
      - Such a plan counts as changed only in check mode.
    type: path
  crm_mon:
    description: Like O(cib), for the saved XML output of C(crm_mon).
    type: path
  executable:
    description:
      - The program, and any first arguments, such as a C(podman run) of the container image.
      - A bare name is looked for on C(PATH), then in C(/usr/local/bin).
    type: list
    elements: str
    default: [pcmk-restart]
"""

EXAMPLES = r"""
- name: Restart each node's replica, one node of a cluster at a time
  pcmk_restart.cluster.run:
    command: restart
    resources: galera-bundle

- name: Restart only where the configuration has changed
  pcmk_restart.cluster.run:
    command: restart
    resources: haproxy-bundle
    if_changed: /etc/haproxy
    health_cmd: /usr/local/bin/check-proxy

- name: Roll the whole resource from one host
  pcmk_restart.cluster.run:
    command: restart
    resources: redis-bundle
    local: false
  when: inventory_hostname == "controller-0"

- name: Reload the proxy where its certificate has changed
  pcmk_restart.cluster.run:
    command: reload
    resources: haproxy-bundle
    signal: USR2
    if_changed: /etc/pki/haproxy

- name: Change a parameter, one instance at a time
  pcmk_restart.cluster.run:
    command: update
    resources: web-clone
    parameters:
      port: 8443
    comment: Move to TLS

- name: Empty this node
  pcmk_restart.cluster.run:
    command: drain
    node: "{{ inventory_hostname }}"

- name: Empty this node, with the hooks and checks of a manifest
  pcmk_restart.cluster.run:
    command: drain
    node: "{{ inventory_hostname }}"
    manifest: /etc/services.yaml

- name: Roll out a new image
  pcmk_restart.cluster.run:
    command: apply
    services:
      - name: haproxy
        resource: haproxy-bundle
        bundle:
          image: registry.example/haproxy:2

- name: Wait until this node's replica is promoted
  pcmk_restart.cluster.run:
    command: wait
    resources: galera-bundle
    local: true
    role: Promoted
    timeout: 10min

- name: Require that everything is ready
  pcmk_restart.cluster.run:
    command: status
    check: true
"""

RETURN = r"""
msg:
  description: What happened to each resource; on failure, what went wrong and what to do next.
  returned: always
  type: str
  sample: galera-bundle restarted and is ready.
reason:
  description: The stable code of the first failure, or else of the first skip. Null if all went well.
  returned: unless Ansible itself rejects the options
  type: str
  sample: would-exceed-unavailable
rc:
  description: The command's exit code.
  returned: if the command ran
  type: int
stderr:
  description: The command's progress, and the output of init commands and hooks.
  returned: if the command ran
  type: str
outcomes:
  description: The C(results) of the command's JSON, one for each resource.
  returned: unless O(command=status) or O(command=history)
  type: list
  elements: dict
  contains:
    resource:
      description: The top-level resource.
      type: str
    outcome:
      description: One of restarted, ready, unchanged, planned, skipped, refused, failed and timeout.
      type: str
    reason:
      description: A stable code, or null if all went well.
      type: str
    message:
      description: The same in words.
      type: str
    steps:
      description: The replicas that restarted or would, each with its C(node), C(seconds) and C(moves).
      type: list
      elements: dict
runs:
  description: Oldest first, with C(resource), C(when), C(node), C(user), C(command), C(comment), C(outcome).
  returned: if O(command=history) succeeds
  type: list
  elements: dict
findings:
  description: With O(check), what is amiss, as in C(status --check --json).
  returned: if O(command=status) could read the cluster
  type: list
  elements: dict
  version_added: 0.3.0
ready:
  description: Whether every resource asked for is ready.
  returned: if O(command=status) could read the cluster
  type: bool
cluster:
  description: This host's cluster, with its C(dc), C(quorum) and C(nodes).
  returned: if O(command=status) could read the cluster
  type: dict
resources:
  description: Each resource's C(id), C(kind), C(mode), C(state) and C(replicas), as in C(status --json).
  returned: if O(command=status) could read the cluster
  type: list
  elements: dict
"""

import json
import re
import shutil

from ansible.module_utils.basic import AnsibleModule

SCHEMA = 1
BAD_OUTCOMES = ("failed", "timeout", "refused")
SECRET = re.compile("pass|pwd|secret|token|key|cred|auth|community|cookie", re.IGNORECASE)

VERIFYING = ("check_cmd", "health_cmd", "min_healthy", "timeout", "override", "force", "comment", "preflight")
MOVING = (*VERIFYING, "allow_collateral")
ROLLING = (*MOVING, "strategy", "primary", "max_unavailable", "before_each", "after_each")
# What each command takes, besides the options in EVERYWHERE. A test holds this against the command line.
TAKES = {
    "restart": (
        *("resources", "all", "local", "nodes", "outdated", "if_changed", "config_hash", "parallel"),
        "old_binaries",
        *ROLLING,
    ),
    "reload": ("resources", "signal", "cmd", "if_changed", "before_each", "after_each", *VERIFYING),
    "update": (
        *("resources", "parameters", "image", "container_options", "mounts", "unmounts", "rollback"),
        *ROLLING,
    ),
    "push": ("file", "base", *ROLLING),
    "switchover": ("resources", "to", "before_each", "after_each", *MOVING),
    "drain": ("nodes", "all", "max_unavailable", "before_each", *MOVING),
    "undrain": ("nodes", "max_unavailable", "after_each", *MOVING),
    "apply": ("manifest", "step", "strict", "override", "force", "parallel", "comment", "preflight"),
    "wait": ("resources", "local", "nodes", "role", "anywhere", "timeout"),
    "status": ("resources", "check", "failover"),
    "history": ("resources",),
    "recover": ("resources", "health_cmd", "before_each", "after_each", "comment"),
    "cancel": ("resources",),
    "install-observer": (),
}
EVERYWHERE = ("command", "executable", "cib", "crm_mon", "manifest", "services")
NOT_FLAGS = ("resources", "file", "manifest", "parameters")
REPEATED_FLAGS = {"nodes": "--node", "mounts": "--mount", "unmounts": "--unmount"}
OF_ONE_RESOURCE = ("reload", "update", "switchover", "wait")
OF_ONE_NODE = ("drain", "undrain")
WITH_DRY_RUN = ("restart", "reload", "update", "push", "switchover", "drain", "undrain", "apply")
MAY_BE_EMPTY = (("services", []), ("override", []), ("container_options", ""))
MAY_HOLD_SECRETS = ("parameters", "services", "container_options")

ARGUMENTS = {
    "command": {"type": "str", "required": True, "choices": list(TAKES)},
    "resources": {"type": "list", "elements": "str", "aliases": ["resource"]},
    "nodes": {"type": "list", "elements": "str", "aliases": ["node"]},
    "strategy": {"type": "str", "choices": ["rolling", "all-at-once"]},
    "primary": {"type": "str", "choices": ["switchover", "in-place", "skip"]},
    "if_changed": {"type": "list", "elements": "path"},
    "services": {"type": "list", "elements": "dict", "no_log": True},
    "parameters": {"type": "dict", "no_log": True},
    "container_options": {"type": "str", "no_log": True},
    **{name: {"type": "list", "elements": "str"} for name in ("mounts", "unmounts", "override")},
    "executable": {"type": "list", "elements": "str", "default": ["pcmk-restart"]},
    **{name: {"type": "bool"} for name in ("local", "allow_collateral", "force", "parallel", "strict")},
    **{name: {"type": "bool"} for name in ("all", "outdated", "rollback", "check", "failover", "preflight")},
    **{name: {"type": "str"} for name in ("check_cmd", "before_each", "after_each", "comment")},
    **{name: {"type": "str"} for name in ("signal", "cmd", "image", "to")},
    **{name: {"type": "int"} for name in ("max_unavailable", "step")},
    **{name: {"type": "path"} for name in ("manifest", "cib", "crm_mon", "file", "base")},
    "old_binaries": {"type": "bool"},
    **{
        name: {"type": "str"}
        for name in ("health_cmd", "min_healthy", "timeout", "config_hash", "role", "anywhere")
    },
}


def misuse(given):
    """Return what is wrong with the options, where the command could not tell or would use other words."""
    return misplaced_option(given) or wrong_operands(given) or wrong_scope(given)


def misplaced_option(given):
    command = given["command"]
    for name, value in given.items():
        if name not in (*TAKES[command], *EVERYWHERE) and value is not False:
            takers = ", ".join(other for other in TAKES if name in TAKES[other])
            return f"{command} does not take {name}, which is for {takers}."
        # An empty list would otherwise mean every node, every resource, or whether changed or not.
        if value in ("", [], [""]) and (name, value) not in MAY_BE_EMPTY:
            return f"{name} is empty. Is the variable behind it set?"
    for name, value in given.get("parameters", {}).items():
        if "=" in name or isinstance(value, (list, dict)):
            return "Each of parameters must be a name without =, and a single value."
    return None


def wrong_operands(given):
    command = given["command"]
    resources = given.get("resources", ())
    nodes = given.get("nodes", ())
    if command in ("restart", "cancel", *OF_ONE_RESOURCE) and not (resources or given.get("all")):
        return f"{command} needs resources."
    if command in OF_ONE_RESOURCE and len(resources) > 1:
        return f"{command} takes one resource. Use a loop for more."
    if command == "wait" and len(nodes) > 1:
        return "wait takes at most one node. Use a loop for more."
    if command in OF_ONE_NODE and len(nodes) != (0 if given.get("all") else 1):
        return f"{command} needs exactly one node."
    if command == "push" and "file" not in given:
        return "push needs file."
    if "manifest" in given and "services" in given:
        return "Give either manifest or services, not both."
    if command == "apply" and not manifest_path(given):
        return "apply needs either manifest or services."
    return None


def wrong_scope(given):
    if given.get("local") and "nodes" in given:
        return "Give nodes or local: true, not both."
    if given["command"] != "restart":
        return None
    is_whole_resource = given.get("local") is False
    if ("if_changed" in given or "config_hash" in given) and ("nodes" in given or is_whole_resource):
        return "if_changed and config_hash concern this node only. Leave out local and nodes."
    if given.get("strategy") == "all-at-once" and not is_whole_resource:
        return "all-at-once restarts every replica. Add local: false, and run it on one host per cluster."
    return None


def manifest_path(given):
    """Return the manifest as the command names it, or None. The task's services go by standard input."""
    return "-" if "services" in given else given.get("manifest")


def flags(given, names):
    for name in names:
        flag = REPEATED_FLAGS.get(name, "--" + name.replace("_", "-"))
        value = given.get(name, False)
        if value is True:
            yield flag
        elif isinstance(value, list):
            yield from (f"{flag}={item}" for item in value)
        elif value is not False:
            yield f"{flag}={value}"


def spelt(value):
    """Return a value as an agent expects it, whatever type YAML gave it."""
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def operands(given, command):
    if command == "apply":
        return [manifest_path(given)]
    if command in OF_ONE_NODE:
        return given.get("nodes", [])
    if command == "push":
        return [given["file"]]
    pairs = (f"{name}={spelt(value)}" for name, value in given.get("parameters", {}).items())
    return [*given.get("resources", ()), *pairs]


def hide_secrets(module, given):
    """Have Ansible blank only the secrets from here on. The call has been logged by now, without them.

    It blanks each no_log value wherever that occurs, so a value of 1 would garble every node's name.
    """
    for name in MAY_HOLD_SECRETS:
        if name in given:
            module.params[name] = "NOT_LOGGING_PARAMETER"
    secrets = set()
    for holder in (given, *given.get("services", ())):
        parameters = holder.get("parameters")
        if isinstance(parameters, dict):
            secrets.update(spelt(value) for name, value in parameters.items() if SECRET.search(name))
    module.no_log_values = secrets - {""}


def arguments(given, command, extra):
    """Return the command's arguments, from its global options to its operands."""
    words = list(flags(given, ("cib", "crm_mon")))
    if command != "apply" and manifest_path(given):
        words.append(f"--manifest={manifest_path(given)}")
    not_flags = (*NOT_FLAGS, "nodes") if command in OF_ONE_NODE else NOT_FLAGS
    options = flags(given, (name for name in TAKES[command] if name not in not_flags))
    return [*words, command, "--json", *extra, *options, "--", *operands(given, command)]


def call(module, given, command, *extra):
    """Run the command. Return its JSON document, and what every result says about the call."""
    name, *first = given["executable"]
    program = shutil.which(name) or shutil.which(name, path="/usr/local/bin")
    if not program:
        module.fail_json(
            msg=f"Cannot find {name} on this host. Install it, or give its path in executable.",
            reason="missing-tool",
        )
    argv = [program, *first, *arguments(given, command, extra)]
    manifest = None
    if "services" in given:  # JSON is YAML
        manifest = json.dumps({"services": given["services"]}, indent=1, ensure_ascii=False)
    rc, stdout, stderr = module.run_command(argv, data=manifest, expand_user_and_vars=False, errors="replace")
    ran = {"rc": rc, "stderr": stderr}
    try:
        document = json.loads(stdout)
        schema = document["schema"]
    except (ValueError, KeyError, TypeError):
        said = (stderr.strip() or stdout.strip() or "nothing").splitlines()[-1]
        module.fail_json(
            msg=f"{name} exited with {rc} and gave no result. It last said: {said}",
            reason="no-result",
            stdout=stdout,
            **ran,
        )
    if schema != SCHEMA:
        module.fail_json(
            msg=f"{name} answers in schema {schema}, and this module reads {SCHEMA}. Install the collection "
            "of the same version.",
            reason="no-result",
            **ran,
        )
    if "error" in document:
        module.fail_json(msg=document["error"]["message"], reason=document["error"]["reason"], **ran)
    return document, ran


def status(document):
    cluster, resources = document["cluster"], document["resources"]
    nodes = cluster["nodes"]
    online = sum(node["state"] == "online" for node in nodes)
    title = f"Cluster {cluster['name']}: " if cluster.get("name") else ""
    sentences = [f"{title}{online} of {len(nodes)} nodes online."]
    for resource in resources:
        replicas = resource["replicas"]
        serving = sum(replica["ready"] is not False for replica in replicas)
        sentences.append(
            f"{resource['id']} is {resource['state']}, {serving} of {len(replicas)} replicas serve."
        )
    sentences += [f"Not known: {what}." for what in document.get("unchecked", ())]
    complaint = document.get("complaint")
    return {
        "changed": False,
        "msg": f"Not ready: {complaint}." if complaint else " ".join(sentences + cluster["warnings"]),
        "reason": "not-ready" if complaint else None,
        "ready": all(resource["state"] == "ready" for resource in resources),
        "cluster": cluster,
        "resources": resources,
        "findings": document.get("findings", []),
    }


def history(document):
    runs = document["runs"]
    return {"changed": False, "msg": f"Runs on record: {len(runs)}.", "reason": None, "runs": runs}


def predict(command, document):
    """Return the results of `recover` or `cancel`, which have no dry run, as far as `status` can tell."""
    results = []
    for resource in document["resources"]:
        run = resource["run"]
        is_unfinished = run["state"] == "cut-short" if run else resource["held"]
        result = {"resource": resource["id"], "reason": None, "steps": []}
        if run if command == "cancel" else is_unfinished:
            result.update(outcome="planned", message=f"Would {command} a run on {resource['id']}.")
        else:
            result.update(outcome="unchanged", message=f"There is no run to {command} on {resource['id']}.")
        results.append(result)
    return {"changed": False, "results": results}


def report(module, document):
    outcomes = document["results"]
    failures = [outcome for outcome in outcomes if outcome["outcome"] in BAD_OUTCOMES]
    is_planned = any(outcome["outcome"] == "planned" for outcome in outcomes)
    for warning in warnings(outcomes, has_failed=bool(failures)):
        module.warn(warning)
    telling = failures or outcomes
    result = {
        "changed": document["changed"] or (module.check_mode and is_planned),
        "msg": " ".join(dict.fromkeys(map(titled, telling))) or "Nothing to do.",
        "reason": next((outcome["reason"] for outcome in telling if outcome["reason"]), None),
        "outcomes": outcomes,
    }
    difference = "".join(map(prepared_diff, outcomes))
    if difference:
        result["diff"] = {"prepared": difference}
    return result


def warnings(outcomes, has_failed):
    """Yield each note, and each service that `apply` has skipped although nothing failed."""
    for outcome in outcomes:
        for note in outcome.get("notes", ()):
            yield f"{outcome['resource']}: {note}"
        if outcome["outcome"] == "skipped" and outcome.get("service") and not has_failed:
            yield titled(outcome)


def prepared_diff(outcome):
    if not outcome.get("diff"):
        return ""
    return "\n".join([outcome["resource"] + ":", *outcome["diff"], ""])


def titled(outcome):
    """Return the message, with the service or resource in front unless the message names it."""
    title = outcome.get("service") or outcome["resource"]
    message = outcome["message"]
    # Bad usage is the same for every resource.
    return message if title in message or outcome["reason"] == "bad-usage" else f"{title}: {message}"


def main():
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    given = {name: module.params[name] for name in ARGUMENTS if module.params[name] is not None}
    given.setdefault("executable", ARGUMENTS["executable"]["default"])
    command = given["command"]
    hide_secrets(module, given)
    problem = misuse(given)
    if problem:
        module.fail_json(msg=problem, reason="bad-usage")
    if command == "restart":
        given.setdefault("local", "nodes" not in given)

    if module.check_mode:
        given.pop("preflight", None)
    if module.check_mode and command == "install-observer":
        module.exit_json(skipped=True, msg="install-observer has no check mode.", reason=None)
    if module.check_mode and command in ("recover", "cancel"):
        document, ran = call(module, given, "status")
        document = predict(command, document)
    else:
        only_plans = module.check_mode or (command == "drain" and given.get("all"))
        dry_run = ["--dry-run"] if only_plans and command in WITH_DRY_RUN else []
        document, ran = call(module, given, command, *dry_run)
    if "results" in document:
        result = report(module, document)
    else:
        result = history(document) if command == "history" else status(document)
    finish = module.fail_json if ran["rc"] else module.exit_json
    finish(**result, **ran)


if __name__ == "__main__":
    main()
