"""usage: stopwatch.py COMMAND...

Runs a command, and prints its times, exit code and output as JSON. It runs inside a node, so that entering
the node is not on the clock.
"""

import json
import subprocess
import sys
import time


def main(argv: list[str]) -> None:
    began = time.time()
    done = subprocess.run(argv, capture_output=True, encoding="utf-8", errors="replace")
    times = {"began": began, "ended": time.time()}
    print(json.dumps({**times, "code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}))


if __name__ == "__main__":
    main(sys.argv[1:])
