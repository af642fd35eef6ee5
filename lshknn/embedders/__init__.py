"""Models that turn text or images into vectors. Each kind is one file, imported only when it is first used."""

import importlib
import re
import threading
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from lshknn.embedders.base import Embedder, Medium
from lshknn.errors import InvalidInput

DEFAULTS = {
    "text": "sentence-transformers:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "image": "timm:vit_small_patch14_dinov2.lvd142m",
}
_KINDS: dict[str, tuple[str, Medium]] = {
    "sentence-transformers": ("sentences.Sentences", "text"),
    "timm": ("photos.Photos", "image"),
    "openai": ("service.Service", "text"),
}
_loading = threading.Lock()

Offer: TypeAlias = Iterable[str] | Mapping[str, Embedder]


def full_name(name: str) -> str:
    """What a collection remembers. It is never `text` or `image`, as a later version may have other defaults."""
    return DEFAULTS.get(name, name)


def medium_of(name: str) -> Medium | None:
    """None for an embedder of the user's own."""
    kind, colon, _ = full_name(name).partition(":")
    return _KINDS[kind][1] if colon and kind in _KINDS else None


class Embedders:
    """Those that one connection may use: its user's own, and the built-in ones that it is not restricted from."""

    def __init__(self, offer: Offer = (), only_these: bool = False) -> None:
        names = [offer] if isinstance(offer, str) else list(offer)
        self._own = dict(offer) if isinstance(offer, Mapping) else {}
        self.offered = [name if name in self._own else _checked(name) for name in names] if only_these else None
        for name, embedder in self._own.items():
            if not isinstance(name, str) or name in DEFAULTS or not isinstance(embedder, Embedder):
                raise InvalidInput(
                    f"embedders: {name!r} needs a name other than 'text' and 'image', `medium`, `dim` and `embed`"
                )

    def check(self, name: str) -> str:
        """Its full name."""
        if self.offered is not None and full_name(name) not in self.offered:
            raise InvalidInput(
                f"this service does not offer the embedder {name!r:.200}, but {', '.join(self.offered) or 'none'}:"
                " its operator can add one with --embedder"
            )
        return name if name in self._own else _checked(name)

    def medium(self, name: str) -> Medium | None:
        """What it takes, if it may be used here."""
        if name in self._own:
            return self._own[name].medium
        return medium_of(name) if self.offered is None or name in self.offered else None

    def __getitem__(self, name: str) -> Embedder:
        if (name := self.check(name)) in self._own:
            return self._own[name]
        if name not in _loaded:
            with _loading:
                if name not in _loaded:
                    kind, _, model = name.partition(":")
                    module, _, maker = _KINDS[kind][0].partition(".")
                    _loaded[name] = getattr(importlib.import_module(f"{__name__}.{module}"), maker)(model)
        return _loaded[name]


_loaded: dict[str, Embedder] = {}  # for the life of the process, and shared by its connections


def _checked(name: str) -> str:
    if not (medium_of(name) and re.fullmatch(r"[^:]+:\S.*", full_name(name))):
        raise InvalidInput(
            f"{name!r:.200} is no embedder: use text, image, {', '.join(f'{kind}:MODEL' for kind in _KINDS)},"
            " or a name given to connect(embedders=...)"
        )
    return full_name(name)
