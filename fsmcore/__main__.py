"""`python -m fsmcore`."""

import sys

from fsmcore.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
