"""The one pipeline for a change of definition, and the hold."""
