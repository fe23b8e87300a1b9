"""All I/O: the clock, programs, Pacemaker's tools, container engines and files."""
