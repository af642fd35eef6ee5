"""API keys. Those in files are read again each second, so they can be rotated without a restart."""

import hashlib
import hmac
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from lshknn.errors import Error, InvalidInput, Unavailable
from lshknn.names import check_key

Source: TypeAlias = str | Sequence[str] | os.PathLike[str] | None  # a key, several, or a file with one a line

FRESH_SECONDS = 1.0

log = logging.getLogger("lshknn")


class Key(NamedTuple):
    label: str  # its kind and position, which is all that a log may show
    may_write: bool


def keys_in(source: Source) -> list[str]:
    if isinstance(source, os.PathLike):
        try:
            source = Path(source).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except OSError as error:
            raise Unavailable(f"cannot read API keys: {error}") from None
        source = [line for line in source if not line.lstrip().startswith("#")]
    keys = [check_key(key.strip()) for key in ([source] if isinstance(source, str) else source or ()) if key.strip()]
    if any(" " in key for key in keys):
        raise InvalidInput("an API key has no spaces")
    return keys


class Keys:
    def __init__(self, writing: Source, reading: Source) -> None:
        self._sources = {"write": writing, "read": reading}  # of a key that is in both, the later holds
        self._digests, self._fault = self._load(), ""
        self._fresh_until = time.monotonic() + FRESH_SECONDS
        # Settled once, as emptying a file must lock callers out, and not let everyone in.
        self.are_needed = bool(self._digests) or any(isinstance(s, os.PathLike) for s in (writing, reading))

    def find(self, given: bytes) -> Key | None:
        """Digests are all of one length, and each is compared in full, so the time taken says nothing of any key."""
        if time.monotonic() > self._fresh_until:
            self._refresh()
        digest, found = hashlib.sha256(given).digest(), None
        for known, key in self._digests:
            if hmac.compare_digest(digest, known):
                found = key
        return found

    def _load(self) -> list[tuple[bytes, Key]]:
        return [
            (hashlib.sha256(key.encode()).digest(), Key(f"{kind}-{position}", kind == "write"))
            for kind, source in self._sources.items()
            for position, key in enumerate(keys_in(source), 1)
        ]

    def _refresh(self) -> None:
        self._fresh_until = time.monotonic() + FRESH_SECONDS
        try:
            self._digests, self._fault = self._load(), ""
        except Error as error:
            if str(error) != self._fault:
                log.error("the API keys stay as they were: %s", error)
            self._fault = str(error)
