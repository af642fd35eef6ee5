"""Text as `keywords` sees it. It is cut into words here, so that every engine matches the same ones."""

import re
import unicodedata
from typing import Any

from lshknn.metadata import Metadata

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# Punctuation, spaces and symbols. All else belongs to a word, such as the vowel signs that \w leaves out.
_BETWEEN = (
    r"\x00-/:-@\[-`{-\xbf\xd7\xf7\u060c\u061b\u061f\u0964\u0965\u1680\u2000-\u2bff\u3000-\u303f\u30fb\ufe00-\ufe0f"
)
_WORD = re.compile(f"[^{_BETWEEN}{_UNSPACED}\U0001f000-\U0001faff]{{1,64}}")
_RUN, _ACCENTS = re.compile(f"[{_UNSPACED}]+"), re.compile("[\u0300-\u036f]")


def words(text: str) -> list[str]:
    """Without case or accents. Scripts that use no spaces give each character, and each two in a row."""
    if text.isascii():
        return _WORD.findall(text.lower())
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    pieces = [run[i : i + size] for run in _RUN.findall(text) for size in (1, 2) for i in range(len(run) - size + 1)]
    return _WORD.findall(text) + pieces


def strings(value: Any) -> list[str]:
    found = []
    for member in value.values() if isinstance(value, dict) else value or ():
        if type(member) is str:
            if not member.startswith("data:image/"):  # a picture has no words
                found.append(member)
        elif isinstance(member, dict | list):
            found += strings(member)
    return found


def words_in(metadata: Metadata | None) -> str:
    """Those of all its strings, with spaces between."""
    return " ".join(words(" ".join(strings(metadata))))
