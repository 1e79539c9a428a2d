"""How long work says what it is doing. The library never prints."""

from collections.abc import Callable

Progress = Callable[[str], None]
"""Called with a few words whenever the work moves on."""


def silent(_step: str) -> None:
    """Show no progress."""
