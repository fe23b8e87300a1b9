"""The rolling restart and the switchover, and what leaves a node before its replica stops."""
