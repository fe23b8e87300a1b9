"""Looks at this node's replicas: for a run on this node directly, and for any other as its observer."""
