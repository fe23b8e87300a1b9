"""A release's Pacemaker tools, for use on files with no cluster and no namespaces."""

from __future__ import annotations

import shlex
from pathlib import Path

from lab import rootfs

TOOLS = ("cibadmin", "crm_attribute", "crm_diff", "crm_mon", "crm_resource", "crm_simulate", "crm_verify")

# The release's own loader and libraries run its binary, so every path means what it means on the host.
WRAPPER = """\
#!/bin/sh
export PCMK_schema_directory={schemas} GCONV_PATH={gconv} OCF_ROOT={agents}
export CIB_shadow_dir="${{CIB_shadow_dir:-${{TMPDIR:-/tmp}}}}"
exec {loader} --library-path {libraries} {binary} "$@"
"""


def directory(release: str = rootfs.DEFAULT_RELEASE) -> Path:
    """A directory to put on PATH. Only the first call for a release needs root."""
    root = rootfs.base(release)

    def build(draft: Path) -> None:
        loader = next(root.glob("lib/*-linux-*/ld-linux*.so.?"))
        libraries = root / "usr/lib" / loader.parent.name
        for tool in TOOLS:
            values = {
                "schemas": root / "usr/share/pacemaker",
                "gconv": libraries / "gconv",
                "agents": root / "usr/lib/ocf",
                "loader": loader,
                "libraries": f"{loader.parent}:{libraries}:{libraries.parent}",
                "binary": root / "usr/sbin" / tool,
            }
            wrapper = draft / tool
            wrapper.write_text(WRAPPER.format_map({k: shlex.quote(str(v)) for k, v in values.items()}))
            wrapper.chmod(0o755)

    return rootfs.cached(f"{release}-tools", [str(root), WRAPPER, *TOOLS], build)
