"""Shared benchmark code: the harness, the baseline, the peers and the scenarios."""
