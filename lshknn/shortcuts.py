"""The Shortcuts of the searches that have been made, so that repeating one with another vector is quick."""

from collections.abc import Hashable

from lshknn.engines.protocol import Shortcut

MOST = 1000


class Shortcuts(dict[Hashable, Shortcut]):
    """By whatever tells one kind of search from another, but for its vector."""

    def keep(self, kind: Hashable, shortcut: Shortcut | None) -> None:
        if shortcut:
            if len(self) >= MOST:
                self.clear()
            self[kind] = shortcut
