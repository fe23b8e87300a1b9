"""The two ways to reach this host's container engine: by its command line, and by podman's socket."""
