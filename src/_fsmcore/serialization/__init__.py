"""Snapshots, checkpoints, checksums and pickles."""
