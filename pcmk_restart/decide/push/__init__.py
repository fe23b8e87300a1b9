"""A configuration that was edited in a file: what of it is rolled, and the step that writes the rest."""
