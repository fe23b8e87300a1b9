"""What the operator is told: progress, steps and endings."""
