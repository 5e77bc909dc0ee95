"""Speed and memory benchmarks of fsmcore against hand-written Python and other libraries. See README.md."""
