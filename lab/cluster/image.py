"""The bundles' image, as an archive of a few kilobytes for `podman load`.

Its bottom layer is a placeholder, which the node replaces by a link to the cached root filesystem. So nothing
big is ever copied, and a variant has the same image ID on every node.
"""

from __future__ import annotations

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping
from pathlib import PurePosixPath

from lab.host import FILES, SYSTEM_PATH

NAME = "localhost/ha:v1"
PLACEHOLDER = "lab-placeholder"


def service_files() -> dict[str, bytes]:
    """The test agent and what goes with it, which nodes and containers both have."""
    sources = {
        "usr/lib/ocf/resource.d/lab/Service": "agent",
        "usr/local/lib/lab/journal.sh": "journal.sh",
        "usr/local/bin/lab-service": "lab-service",
        "usr/local/bin/lab-guest": "lab-guest",
    }
    return {target: (FILES / source).read_bytes() for target, source in sources.items()}


def _tar(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for folder in sorted({str(parent) for name in files for parent in PurePosixPath(name).parents}):
            if folder != ".":
                member = tarfile.TarInfo(folder)
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def archive(variant: str, tag: str) -> tuple[bytes, str]:
    """The archive, and the ID of the image in it."""
    own = {
        **service_files(),
        "etc/lab-image": f"{variant}\n".encode(),
        # Containers share the node's network, where libqb's abstract sockets would clash with the node's.
        "etc/libqb/force-filesystem-sockets": b"",
    }
    layers = {"base.tar": _tar({PLACEHOLDER: b""}), "own.tar": _tar(own)}
    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers.values()]
    created = "2020-01-01T00:00:00Z"
    config = json.dumps(
        {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(
                platform.machine(), platform.machine()
            ),
            "os": "linux",
            "created": created,
            # pacemaker-remoted looks for a prime at each start. For 2048 bits, that can take 20 s.
            "config": {"Env": [f"PATH={SYSTEM_PATH}", "PCMK_dh_max_bits=1024"]},
            "rootfs": {"type": "layers", "diff_ids": digests},
            "history": [{"created": created} for _ in layers],
        }
    ).encode()
    manifest = json.dumps([{"Config": "config.json", "RepoTags": [tag], "Layers": list(layers)}]).encode()
    files = {**layers, "config.json": config, "manifest.json": manifest}
    return _tar(files), hashlib.sha256(config).hexdigest()
