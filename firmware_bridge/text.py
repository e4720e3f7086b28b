"""Makes text from users and devices safe to show and to store."""

import logging
import re
from functools import cache


def printable(text: str) -> str:
    """Escape control characters, so that a label or a file's name cannot steer the terminal or forge a line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


@cache
def warn_once(message: str) -> None:
    """Print a warning, unless it was printed before, as happens when a file is read again."""
    logging.warning(printable(message))


def valid_unicode(name: object) -> str:
    """Spell out the bytes of a file's name that are not UTF-8, which JSON cannot hold: caf\\xe9 for Latin-1."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def without_logins(message: str) -> str:
    """Remove the user and password from any address in `message`, since an error may quote a misplaced argument."""
    return re.sub(r"(\w:/+)[^/\s:]*:.*@", r"\1", message, flags=re.DOTALL)


def first_line(error: BaseException) -> str:
    """Return the start of a library's message, which may fill pages."""
    return str(error).strip().partition("\n")[0][:300]
