"""What keeps a resource from running somewhere, and what the loss of a node would do."""
