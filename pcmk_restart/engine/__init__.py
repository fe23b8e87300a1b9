"""The wait loop, the write path, the lease, and the performing of a step's stages."""
