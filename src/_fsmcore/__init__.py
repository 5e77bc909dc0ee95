"""The private core of fsmcore. Import from `fsmcore` instead."""
