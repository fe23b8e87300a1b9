"""What must hold for the hash of files that any release has recorded."""

import hashlib
import json

from tests.file_cluster import NODES


def assert_it_stands_until_they_change(filed, tmp_path, recorded_in, content):
    config = tmp_path / "web-clone.conf"
    # A note files the digest under a hash of the path, and here the file is elsewhere.
    there, here = (
        hashlib.sha256(f"{folder}/{config.name}".encode()).hexdigest()[:8]
        for folder in (recorded_in, tmp_path)
    )
    filed.path.write_text(filed.path.read_text().replace(there, here))
    service = {"name": "web", "resource": "web-clone", "config": str(config), "after": [["false"]]}
    (manifest := tmp_path / "services.yaml").write_text(json.dumps({"services": [service]}))
    config.write_text(content)
    config.chmod(0o644)

    assert [filed.run("apply", manifest, on=node).result["outcome"] for node in NODES] == ["unchanged"] * 3
    assert filed.log == []

    config.write_text("edition = 2\n")
    changed = filed.run("apply", manifest, "--dry-run", on="node-1")
    assert changed.result["because"] == ["config"]
    assert changed.nodes == ["node-1"]
