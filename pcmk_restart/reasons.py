"""The outcomes and reason codes of results. Their values are in the JSON output, and never change."""

from __future__ import annotations

from enum import Enum


class Outcome(Enum):
    RESTARTED = "restarted"
    READY = "ready"
    UNCHANGED = "unchanged"
    PLANNED = "planned"
    SKIPPED = "skipped"
    REFUSED = "refused"
    FAILED = "failed"
    TIMEOUT = "timeout"


class Reason(Enum):
    # Something failed, or took too long.
    DEFINITION_FAILED = "definition-failed"
    HOLD_LOST = "hold-lost"
    HOOK_FAILED = "hook-failed"
    INIT_FAILED = "init-failed"
    NO_EFFECT = "no-effect"
    RELOAD_FAILED = "reload-failed"
    REPLICA_FAILED = "replica-failed"
    REPLICA_LOST = "replica-lost"
    TIMEOUT = "timeout"
    UNHEALTHY = "unhealthy"

    # The operator, or a failure, has put the resource or the cluster out of reach.
    BLOCKED = "blocked"
    DISABLED = "disabled"
    INNER_UNMANAGED = "inner-unmanaged"
    MAINTENANCE = "maintenance"
    NO_QUORUM = "no-quorum"
    NO_STATUS = "no-status"
    NODE_UNAVAILABLE = "node-unavailable"
    NOT_CONFIGURED = "not-configured"
    NOT_READY = "not-ready"
    ORPHANED = "orphaned"
    STOPPED = "stopped"
    TOO_OLD = "too-old"
    UNCLEAN_NODE = "unclean-node"
    UNMANAGED = "unmanaged"

    # The step would not be safe.
    CANNOT_ASK = "cannot-ask"
    CHECK_FAILED = "check-failed"
    COLLATERAL = "collateral"
    ENABLED_AT_BOOT = "enabled-at-boot"
    FILESYSTEM_IN_USE = "filesystem-in-use"
    INVALID_CONFIG = "invalid-config"
    INVALID_PARAMETERS = "invalid-parameters"
    MEMBER_MISSING = "member-missing"
    MEMBER_OF_CLONE = "member-of-clone"
    NEEDS_VENDOR_PROCEDURE = "needs-vendor-procedure"
    NO_PEER_TO_PROMOTE = "no-peer-to-promote"
    NODE_BOUND = "node-bound"
    NOT_INSTALLED = "not-installed"
    PEER_NOT_READY = "peer-not-ready"
    PRIMARY_WOULD_NOT_REJOIN = "primary-would-not-rejoin"
    SERVICE_DOWN = "service-down"
    WOULD_DEMOTE_PRIMARY = "would-demote-primary"
    WOULD_EXCEED_UNAVAILABLE = "would-exceed-unavailable"
    WOULD_LOSE_DATA = "would-lose-data"
    WOULD_LOSE_MAJORITY = "would-lose-majority"
    WOULD_LOSE_QUORUM = "would-lose-quorum"
    WOULD_NOT_RETURN = "would-not-return"
    WOULD_NOT_STAY = "would-not-stay"
    WOULD_NOT_STOP = "would-not-stop"
    WOULD_STOP = "would-stop"

    # The definition cannot be changed so.
    BAD_DEFINITION = "bad-definition"
    CANNOT_ABSORB = "cannot-absorb"
    CONFLICT = "conflict"
    IMAGE_MISSING = "image-missing"
    NEEDS_SECRET = "needs-secret"
    NO_ROLLBACK = "no-rollback"

    # The run was ended from outside, or cannot be carried on.
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    LEASE_LOST = "lease-lost"
    NEEDS_COMMAND = "needs-command"

    # There was nothing for this caller to do.
    FIRST_DEPLOYMENT = "first-deployment"
    IN_PROGRESS = "in-progress"
    NO_BOOTSTRAP_NODE = "no-bootstrap-node"
    NOT_BOOTSTRAP_NODE = "not-bootstrap-node"
    NOT_HERE = "not-here"
    NOT_REACHED = "not-reached"
    PRIMARY_SKIPPED = "primary-skipped"

    # The input is wrong.
    AMBIGUOUS_NAME = "ambiguous-name"
    BAD_FILE = "bad-file"
    BAD_HIERA = "bad-hiera"
    BAD_MANIFEST = "bad-manifest"
    BAD_PATH = "bad-path"
    BAD_USAGE = "bad-usage"
    UNKNOWN_NODE = "unknown-node"
    UNKNOWN_PARAMETER = "unknown-parameter"
    UNKNOWN_RESOURCE = "unknown-resource"

    # We cannot talk to the cluster.
    ID_MISMATCH = "id-mismatch"
    INVALID_CIB = "invalid-cib"
    MISSING_TOOL = "missing-tool"
    NEWER_FORMAT = "newer-format"
    NO_CLUSTER = "no-cluster"
    NO_HOST_IPC = "no-host-ipc"
    NO_HOST_NETWORK = "no-host-network"
    NO_PRIVILEGES = "no-privileges"
    NO_SPACE = "no-space"
    OLD_TOOLS = "old-tools"
    SOCKET_KIND = "socket-kind"
    TOOL_FAILED = "tool-failed"
    USER_NAMESPACE = "user-namespace"


# What --override accepts, one at a time, and --force overrides together.
OVERRIDABLE = frozenset(
    {
        Reason.CANNOT_ASK,
        Reason.DEFINITION_FAILED,
        Reason.ENABLED_AT_BOOT,
        Reason.FILESYSTEM_IN_USE,
        Reason.IMAGE_MISSING,
        Reason.INVALID_CONFIG,
        Reason.INVALID_PARAMETERS,
        Reason.MEMBER_MISSING,
        Reason.NEEDS_VENDOR_PROCEDURE,
        Reason.NODE_BOUND,
        Reason.NOT_INSTALLED,
        Reason.PEER_NOT_READY,
        Reason.PRIMARY_WOULD_NOT_REJOIN,
        Reason.SERVICE_DOWN,
        Reason.WOULD_DEMOTE_PRIMARY,
        Reason.WOULD_LOSE_DATA,
        Reason.WOULD_LOSE_MAJORITY,
        Reason.WOULD_LOSE_QUORUM,
        Reason.WOULD_STOP,
    }
)

# The refusals that keep data from being lost. TripleO's scripts go ahead despite all others.
DATA_LOSS = frozenset(
    {
        Reason.CANNOT_ASK,
        Reason.NEEDS_VENDOR_PROCEDURE,
        Reason.PRIMARY_WOULD_NOT_REJOIN,
        Reason.WOULD_LOSE_DATA,
    }
)
