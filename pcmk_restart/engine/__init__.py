"""The driver, the loop, the write path, the lease, and the checks that a step asks for."""
