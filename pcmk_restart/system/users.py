"""Who is running this program."""

from __future__ import annotations

import os
import pwd

_LONGEST_NAME = 64


def caller() -> str:
    """Return the name of the user who ran the command. Behind sudo, that is the user who ran sudo."""
    try:
        name = os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        name = str(os.getuid())
    return "".join(char for char in name if char.isprintable())[:_LONGEST_NAME]
