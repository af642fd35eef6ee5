"""Similar-item search by locality-sensitive hashing. Start with `connect`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lshknn.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """The names are imported when the first is used, so that `lshknn --help` need not wait for numpy."""
        if name[0].isupper() or name.startswith("connect") or name == "__all__":
            public = importlib.import_module("lshknn.public")
            globals().update({name: getattr(public, name) for name in (*public.__all__, "__all__")})
        if name not in globals():
            raise AttributeError(f"module 'lshknn' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
