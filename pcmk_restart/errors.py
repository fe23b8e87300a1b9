"""The errors that end a command, each with a stable reason code and an exit code."""

from __future__ import annotations

from .reasons import Reason


class Error(Exception):
    """Something that the operator can act on. The message names the cause and what to do next."""

    exit_code = 1

    def __init__(self, reason: Reason | str, message: str) -> None:
        super().__init__(message)
        self.reason: str = reason.value if isinstance(reason, Reason) else reason  # as in the JSON output
        self.message = message

    @property
    def kind(self) -> Reason:
        """The reason as a typed value."""
        return Reason(self.reason)


class InputError(Error):
    """Bad usage or input. Nothing was touched."""

    exit_code = 2


class Refusal(Error):
    """The request cannot be carried out safely. Nothing was touched."""

    exit_code = 3


class ClusterError(Error):
    """We cannot talk to the cluster."""

    exit_code = 5


class Interrupted(BaseException):
    """SIGINT, SIGTERM or SIGHUP. Not an Exception, so that only code that tidies up catches it."""

    kind = Reason.INTERRUPTED
    reason = kind.value
    message = "Interrupted. What was stopped starts again by itself."

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number
