"""`python -m tutorlib`, for where the package is on the path but not installed."""

from tutorlib.cli import main

raise SystemExit(main())
