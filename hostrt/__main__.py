"""`python -m hostrt` is the `hostrt` command."""

import sys

from hostrt.cli import main

sys.exit(main())
