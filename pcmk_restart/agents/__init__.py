"""What particular resource agents need. These modules name commands, and run none."""
