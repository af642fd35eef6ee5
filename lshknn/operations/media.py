"""Text and images in place of vectors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer
from typing_extensions import TypedDict

from lshknn import limits
from lshknn.embedders import Embedders
from lshknn.embedders.base import Medium, embed
from lshknn.engines.protocol import Engine, Table
from lshknn.errors import InvalidInput
from lshknn.images import Image
from lshknn.operations.base import Operation, Route
from lshknn.vectors import Floats, Matrix


def _has_words(text: str) -> str:
    if not text or text.isspace():
        raise InvalidInput("it is empty, so there is nothing to embed")
    return text


def _as_list(value: Any) -> Any:
    """A bare text or image is one. Any other iterable will do as a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]


Text = Annotated[str, Field(max_length=limits.TEXT, strict=True), AfterValidator(_has_words)]
Texts = Annotated[list[Text], BeforeValidator(_as_list, list[Text])]
Images = Annotated[list[Image], BeforeValidator(_as_list, list[Image])]


def vectors_of(
    table: Table,
    embedders: Embedders,
    medium: Medium,
    inputs: Sequence[Any],
    as_queries: bool,
    name: Callable[[int], str],
) -> Floats:
    if not table.settings.embedder:
        raise InvalidInput(f"{table.name!r} was created without an embedder, so it takes vectors, and no {medium}")
    embedder = embedders[table.settings.embedder]
    if embedder.medium != medium:
        raise InvalidInput(f"the embedder of {table.name!r} takes {embedder.medium}, and no {medium}")
    return embed(embedder, inputs, as_queries, name)


class EmbedReply(TypedDict):
    vectors: Matrix


EmbedJson = Annotated[
    EmbedReply,
    AfterValidator(lambda reply: reply["vectors"]),
    PlainSerializer(lambda matrix: {"vectors": matrix}, EmbedReply),
]


class Embed(Operation[Floats]):
    """Give the vectors that the collection's embedder makes of text or images, as queries."""

    route = Route("POST", "/collections/{name}/embed", EmbedJson, slow=True)

    texts: Texts | None = None
    images: Images | None = None

    def perform(self, engine: Engine, name: str, embedders: Embedders | None = None) -> Floats:
        if (self.texts is None) == (self.images is None):
            raise InvalidInput("give one of texts and images")
        engine.revalidate(name)
        medium: Medium = "image" if self.texts is None else "text"
        inputs, called = self.texts or self.images or [], f"{medium}s[{{}}]".format
        return vectors_of(engine.open(name), embedders or Embedders(), medium, inputs, True, called)


@dataclass
class Offered:
    embedders: dict[str, Medium]  # what each takes


class ListEmbedders(Operation[Offered]):
    """List the embedders that this service offers."""

    route = Route("GET", "/embedders", Offered)

    def perform(self, engine: Engine, name: str, embedders: Embedders | None = None) -> Offered:
        media = {name: embedders.medium(name) for name in embedders.offered or ()} if embedders else {}
        return Offered({name: medium for name, medium in media.items() if medium})
