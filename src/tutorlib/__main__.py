"""`python -m tutorlib`, for where the package is on the path but not installed."""

from tutorlib.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
