"""Libraries that only some users need."""

import contextlib
from collections.abc import Iterator

from lshknn.errors import Unavailable


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around the import of a library that comes with an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Unavailable(f"this needs {error.name}: pip install 'lshknn[{extra}]'") from None
