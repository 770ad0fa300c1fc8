"""What stops `tutorlib grade` before it starts."""


class ClassError(ValueError):
    """A teacher's file or option cannot be used. The message says why."""
