"""`status --check` in the formats of Nagios's plugins, and of node_exporter's textfile collector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from .output import plain

FORMATS = ("nagios", "prometheus")
_STATES = ("OK", "WARNING", "CRITICAL", "UNKNOWN")  # by exit code
_MOST_IN_LINE = 3


def of(format_name: str, document: dict[str, Any]) -> tuple[str, int]:
    """Return the text and the exit code."""
    return _nagios(document) if format_name == "nagios" else ("\n".join(_metrics(document)), 0)


def of_error(format_name: str, message: str) -> tuple[str, int]:
    """Return the same for a check that could not be made."""
    if format_name == "nagios":
        return f"PACEMAKER UNKNOWN - {_for_nagios(message)}", _STATES.index("UNKNOWN")
    return "\n".join(_could_check(False)), 0


def _nagios(document: dict[str, Any]) -> tuple[str, int]:
    findings = sorted(document["findings"], key=lambda finding: finding["severity"] != "critical")
    count = Counter(finding["severity"] for finding in findings)
    code = _STATES.index(findings[0]["severity"].upper()) if findings else 0
    messages = [finding["message"] for finding in findings[:_MOST_IN_LINE]]
    if len(findings) > _MOST_IN_LINE:
        messages.append(f"and {len(findings) - _MOST_IN_LINE} more")
    nodes, resources = document["cluster"]["nodes"], document["resources"]
    online, ready = sum(n["state"] == "online" for n in nodes), sum(r["state"] == "ready" for r in resources)
    summary = "; ".join(messages) or f"{ready} of {len(resources)} resources are ready"
    performance = (
        f"critical={count['critical']};;0;0 warning={count['warning']};0;;0 "
        f"nodes_online={online};;;0;{len(nodes)} resources_ready={ready};;;0;{len(resources)}"
    )
    details = [f"{each['severity']}: {each['message']}. {each['remedy']}" for each in findings]
    details += [f"not known: {what}" for what in document["unchecked"]]
    line = f"PACEMAKER {_STATES[code]} - {_for_nagios(summary)} | {performance}"
    return "\n".join([line, *map(_for_nagios, details)]), code


def _for_nagios(text: str) -> str:
    """Whatever follows a bar is read as performance data."""
    return plain(text).replace("|", "/")


def _metrics(document: dict[str, Any]) -> Iterator[str]:
    cluster, resources, findings = document["cluster"], document["resources"], document["findings"]
    labels = ("resource", "node", "kind", "severity")
    yield from _could_check(True)
    yield from _gauge("quorum", "Whether the cluster has quorum.", (), {(): cluster["quorum"]})
    yield from _gauge(
        "findings",
        "How many findings there are of each severity.",
        ("severity",),
        {(each,): sum(f["severity"] == each for f in findings) for each in ("critical", "warning")},
    )
    yield from _gauge(
        "finding",
        "Something that is amiss.",
        labels,
        {tuple(f[n] or "" for n in labels): 1 for f in findings},
    )
    yield from _gauge(
        "node_online",
        "Whether a node can run resources.",
        ("node",),
        {(n["name"],): n["state"] == "online" for n in cluster["nodes"]},
    )
    yield from _gauge(
        "replicas",
        "How many replicas are wanted.",
        ("resource",),
        {(r["id"],): len(r["replicas"]) for r in resources},
    )
    yield from _gauge(
        "replicas_ready",
        "How many replicas serve.",
        ("resource",),
        {(r["id"],): sum(replica["ready"] is not False for replica in r["replicas"]) for r in resources},
    )


def _could_check(has_worked: bool) -> Iterator[str]:
    return _gauge("up", "Whether the cluster could be checked.", (), {(): has_worked})


def _gauge(name: str, meaning: str, labels: tuple[str, ...], samples: Mapping[Any, int]) -> Iterator[str]:
    yield f"# HELP pcmk_restart_{name} {meaning}"
    yield f"# TYPE pcmk_restart_{name} gauge"
    for values, sample in samples.items():
        escaped = (value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for value in values)
        pairs = ",".join(f'{label}="{value}"' for label, value in zip(labels, escaped))
        yield f"pcmk_restart_{name}{f'{{{pairs}}}' if pairs else ''} {int(sample)}"
