"""What counts as a change of configuration, and what does not."""

import errno
import hashlib
import os
import shutil
import stat
import time
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcmk_restart.errors import InputError
from pcmk_restart.system import confighash
from pcmk_restart.system.confighash import ConfigSource, fingerprint

CONTENT = "# HEADER: written at 10:00\n[mysqld]\nport=3306\n"


@pytest.fixture
def etc(tmp_path):
    etc = tmp_path / "etc"
    (etc / "conf.d").mkdir(parents=True)
    files = {"etc/my.cnf": CONTENT, "etc/conf.d/é.cnf": "ssl=on", "old.pem": "old", "new.pem": "new"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o644)
    for folder in (etc, etc / "conf.d"):
        folder.chmod(0o755)
    (tmp_path / "live.pem").symlink_to("old.pem")
    (etc / "cert.pem").symlink_to("../live.pem")
    return etc


def of(*paths, ignore=()):
    return fingerprint([ConfigSource(str(path), ignore) for path in paths])


def repoint(link, target):
    link.unlink()
    link.symlink_to(target)


def let_ctime_advance():
    time.sleep(0.02)  # the kernel dates files by a clock that ticks every 10 ms at worst


def test_the_digest_never_changes_between_releases(etc):
    """If this fails, an upgrade would restart every service. Fix the code, not the digest."""
    (etc / "dangling").symlink_to("nowhere")
    (etc / "conf.d/up").symlink_to("..")

    def sha(text):
        return hashlib.sha256(text.encode())

    def file(text):
        return f"file 644 {sha(text).hexdigest()}"

    listings = [
        {
            "": "folder 755",
            "cert.pem": file("old"),
            "conf.d": "folder 755",
            "conf.d/up": "same ",
            "conf.d/é.cnf": file("ssl=on"),
            "dangling": "link nowhere",
            "my.cnf": file("[mysqld]\nport=3306\n"),
        },
        {"new.pem": file("new")},
    ]
    sources = [sha("".join(f"{name}\0{what}\0" for name, what in each.items())).digest() for each in listings]
    golden = "fc265b60fa38856af4edf5606c37ddafcbe7384d274f565cfcc03c5becb45519"
    assert hashlib.sha256(b"".join(sorted(sources))).hexdigest() == golden
    assert of(etc, etc.parent / "new.pem").digest == golden


NO_CHANGES = {
    "rewritten with the same content": lambda etc: (etc / "my.cnf").write_text(CONTENT),
    "a new stamp": lambda etc: (etc / "my.cnf").write_text(CONTENT.replace("10:00", "11:00")),
    "a second stamp": lambda etc: (etc / "my.cnf").write_text(CONTENT + "#HEADER"),
    "touched": lambda etc: os.utime(etc / "my.cnf", (0, 0)),
    "a fifo": lambda etc: os.mkfifo(etc / "fifo"),
    "a socket": lambda etc: os.mknod(etc / "socket", stat.S_IFSOCK),
}
CHANGES = {
    "edited": lambda etc: (etc / "my.cnf").write_text(CONTENT.replace("3306", "3307")),
    "a setting with HEADER in it": lambda etc: (etc / "my.cnf").write_text(CONTENT + "x=1 # HEADER\n"),
    "another comment": lambda etc: (etc / "my.cnf").write_text(CONTENT + "# header\n"),
    "renamed": lambda etc: (etc / "my.cnf").rename(etc / "your.cnf"),
    "moved": lambda etc: (etc / "my.cnf").rename(etc / "conf.d/my.cnf"),
    "deleted": lambda etc: (etc / "conf.d/é.cnf").unlink(),
    "added": lambda etc: (etc / "conf.d/empty").touch(),
    "an odd name": lambda etc: (etc / os.fsdecode(b"\xff\n*")).touch(),
    "a file's mode": lambda etc: (etc / "my.cnf").chmod(0o600),
    "a folder's mode": lambda etc: (etc / "conf.d").chmod(0o700),
    "a link's new content": lambda etc: (etc.parent / "old.pem").write_text("renewed"),
    "a link pointed at an older file": lambda etc: repoint(etc / "cert.pem", "../new.pem"),
    "a link further along the way": lambda etc: repoint(etc.parent / "live.pem", "new.pem"),
    "a dangling link": lambda etc: (etc / "link").symlink_to("nowhere"),
    "a link to itself": lambda etc: (etc / "link").symlink_to("link"),
    "a link to its folder": lambda etc: (etc / "link").symlink_to("."),
    "a link to the root": lambda etc: (etc / "link").symlink_to("/"),
    "a link to a device": lambda etc: (etc / "link").symlink_to("/dev/zero"),
}


@pytest.mark.parametrize("what", NO_CHANGES)
def test_what_leaves_the_configuration_the_same_leaves_the_digest(etc, what):
    before = of(etc)
    NO_CHANGES[what](etc)
    assert of(etc).digest == before.digest


@pytest.mark.parametrize("what", CHANGES)
def test_a_change_shows_in_the_digest_and_in_the_time(etc, what):
    before = of(etc)
    let_ctime_advance()
    CHANGES[what](etc)
    after = of(etc)
    assert after.digest != before.digest
    assert after.changed_at > before.changed_at


def test_an_old_mtime_does_not_hide_a_change(etc):
    let_ctime_advance()
    os.utime(etc / "my.cnf", (0, 0))
    assert of(etc).changed_at == (etc / "my.cnf").stat().st_ctime


def test_a_folder_mounted_elsewhere_has_the_same_digest(etc):
    assert of(shutil.copytree(etc, etc.parent / "src", symlinks=True)).digest == of(etc).digest


def test_the_order_and_repetition_of_sources_do_not_count(etc):
    assert of(etc / "my.cnf", etc / "conf.d") == of(etc / "conf.d", etc / "my.cnf", f"{etc}/conf.d/")


def test_two_named_files_that_swap_contents_are_a_change(etc):
    files = etc.parent / "old.pem", etc.parent / "new.pem"
    before = of(*files)
    for file, text in zip(files, ("new", "old")):
        file.write_text(text)
    assert of(*files).digest != before.digest


@pytest.mark.parametrize("pattern", ["é.*", "conf.d/*.cnf", "conf.d/", "./conf.d", "{etc}/conf.d"])
def test_an_ignored_file_counts_for_nothing(etc, pattern):
    ignore = (pattern.format(etc=etc),)
    before = of(etc, ignore=ignore)
    let_ctime_advance()
    (etc / "conf.d/é.cnf").write_text("ssl=off")
    assert of(etc, ignore=ignore) == before
    (etc / "my.cnf").write_text("")
    assert of(etc, ignore=ignore).digest != before.digest


def test_a_pattern_does_not_match_the_folders_above(etc):
    assert of(etc, ignore=("*etc*",)) == of(etc)


def test_a_folder_behind_many_links_is_read_once(tmp_path):
    for level in range(30):  # a billion ways to the last
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(f"../{level + 1}")
    before = of(tmp_path / "0")
    (tmp_path / "29/file").touch()
    assert of(tmp_path / "0").digest != before.digest


def test_a_file_that_vanishes_meanwhile_is_left_out(etc):
    before, listdir = of(etc), os.listdir
    with mock.patch("os.listdir", lambda path: [*listdir(path), "vanished"]):
        assert of(etc) == before


def test_an_unreadable_file_is_an_error_and_not_a_deletion(etc):
    denied = PermissionError(errno.EACCES, "Permission denied")  # modes do not stop root
    with mock.patch("os.open", side_effect=denied), pytest.raises(InputError, match=r"cert\.pem") as caught:
        of(etc)
    assert caught.value.reason == "bad-path"


@pytest.mark.parametrize("name", ["missing", "dangling", "fifo", "\ud800"], ids=ascii)
def test_a_source_must_be_a_file_or_a_folder(tmp_path, name):
    (tmp_path / "dangling").symlink_to("missing")
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InputError) as caught:
        of(tmp_path / name)
    assert caught.value.reason == "bad-path"
    assert repr(str(tmp_path / name)) in caught.value.message


def test_a_huge_line_is_streamed(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.write(b"# HEADER")
        file.truncate(128 << 20)
    tracemalloc.start()
    try:
        of(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([b"#", b"HEADER", b"\n#HEADER", b"\n", b"\r", b"x", b"x" * 4089])).map(b"".join),
    st.integers(1, 5000),
)
def test_stamps_are_dropped_wherever_a_chunk_ends(tmp_path_factory, content, chunk):
    path = tmp_path_factory.getbasetemp() / "stamped"
    path.write_bytes(content)
    with path.open("rb") as lines:
        kept = b"".join(
            line
            for line in lines
            if not (line.startswith(b"#") and b"HEADER" in line and len(line.rstrip(b"\n")) <= 4096)
        )
    with mock.patch.object(confighash, "_CHUNK", chunk):
        assert confighash._content(path) == hashlib.sha256(kept).hexdigest()
