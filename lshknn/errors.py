"""Every error that lshknn raises. `status` is the HTTP status that stands for it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Error(Exception):
    """The base of all lshknn errors."""

    status = 503


class InvalidInput(Error, ValueError):
    """The request is wrong, and nothing was changed."""

    status = 422


class NotFound(Error):
    """No such collection, item or model."""

    status = 404


class Conflict(Error):
    """The request contradicts what is already stored."""

    status = 409


class Unauthorized(Error):
    """The key is missing or wrong, or the connection is read-only."""

    status = 401


class Unavailable(Error):
    """The store or the service cannot be reached, read or written."""


class PartialWrite(Unavailable):
    """A cluster did not confirm the items `ids`. It wrote the others of the call."""

    def __init__(self, message: str, ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.ids = list(ids)


_CAUSES = {"extra_forbidden": "unknown field", "tuple_type": "expected a list"}


def explain(error: "ValidationError") -> InvalidInput:
    """Name each field at fault and what was expected of it, without echoing the input."""
    faults = []
    for fault in error.errors(include_url=False, include_input=False)[:5]:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
        cause = _CAUSES.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
        faults.append(f"{field}: {cause}" if field else cause)
    return InvalidInput("; ".join(faults))
