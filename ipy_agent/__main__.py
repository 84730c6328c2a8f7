"""`python -m ipy_agent`."""

import sys

from ipy_agent.ui.cli import main

if __name__ == "__main__":
    sys.exit(main())
