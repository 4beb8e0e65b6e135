"""`python -m fusefft` is the `fusefft` command."""

import sys

from fusefft.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
