"""The project in the forms that people install it from."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
SCRIPTS = (
    "pcmk-restart",
    "pacemaker_mutex_restart_bundle.sh",
    "pacemaker_restart_bundle.sh",
    "pacemaker_wait_bundle.sh",
)


def run(*argv, cwd="/", env=None):
    done = subprocess.run(
        list(map(str, argv)), cwd=cwd, env=env, input="", capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Distributions:
    """From the working tree as it is now, committed or not. The wheel is built from the sdist."""

    def __init__(self, folder, strays=()):
        repository, self.tree = folder / "project.git", folder / "tree"
        run("git", "init", "--quiet", "--bare", repository)
        git = ("git", f"--git-dir={repository}", f"--work-tree={CHECKOUT}")
        run(*git, "add", "--all", cwd=CHECKOUT)
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
        run(*git, *identity, "commit", "--quiet", "--message=Snapshot", cwd=CHECKOUT)
        run("git", "clone", "--quiet", repository, self.tree)
        self.git_url = f"git+{repository.as_uri()}"
        self.files = set(run("git", "ls-files", "-z", cwd=self.tree).split("\0")[:-1])
        for stray in strays:
            (self.tree / stray).parent.mkdir(parents=True, exist_ok=True)
            (self.tree / stray).write_text("stray\n")
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, self.tree)
        (self.wheel,), (self.sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
