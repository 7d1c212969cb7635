"""Runs steps that are stale, here or on Slurm. It knows nothing of speech."""
