"""`python -m hostrt` is the `hostrt` command."""

from hostrt.cli import main

raise SystemExit(main())
