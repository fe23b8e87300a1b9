"""Asks the nodes about their replicas: this one directly, and the others through their observers."""
