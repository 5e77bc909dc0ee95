"""The `fsmcore` command."""
