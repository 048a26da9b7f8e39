"""Lists and counts, as messages give them."""

from collections.abc import Sequence


def abridged(items: Sequence[str], most: int = 3) -> list[str]:
    return [*items[:most], f"and {len(items) - most} more"] if len(items) > most else list(items)


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def printable(words: str) -> str:
    """With an escape in the place of each control character."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in words)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
