"""The programs that `fsmcore demo` runs. They use only the public API, and are meant to be copied."""
