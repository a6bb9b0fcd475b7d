"""Each message of the command is one line on standard error."""

import sys


def print_message(message: object) -> None:
    """Print a message."""
    erase_progress_bar = "\r\033[K" if sys.stderr.isatty() else ""
    print(f"{erase_progress_bar}voxlane:", *str(message).splitlines(), file=sys.stderr)


def describe(error: Exception) -> str:
    """Return the message for a fault that the user can mend."""
    return f"out of memory. {error}".strip() if isinstance(error, MemoryError) else str(error)
