"""Operations that give a query a label."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr

from lshknn import limits
from lshknn.analysis.votes import by_labels, by_neighbours
from lshknn.embedders import Embedders
from lshknn.embedders.base import Medium
from lshknn.engines.protocol import Ask, Engine, Found, Table, no_item
from lshknn.errors import InvalidInput
from lshknn.filters.syntax import Where, condition_of
from lshknn.images import Image
from lshknn.names import Id
from lshknn.operations.analyses import MetadataPath
from lshknn.operations.base import Reply, Route
from lshknn.operations.media import Images, Text, Texts, vectors_of
from lshknn.operations.search import Nearest
from lshknn.values import Classification
from lshknn.vectors import Floats, Matrix, Vector, Vectors


class Classifying(Nearest[Reply]):
    field: MetadataPath | None = Field(None, description="The k nearest items that have this field vote on it.")
    labels: Annotated[list[Text], Field(min_length=2, max_length=limits.LABELS)] | None = Field(
        None, description="Or else: texts to embed, of which the nearest wins."
    )
    where: Where | None = Field(None, description="The items that may vote.")

    _embedded: Floats | None = PrivateAttr(None)  # the queries, if they were text or images
    _label_vectors: Floats | None = PrivateAttr(None)

    def _with_media(
        self, table: Table, embedders: Embedders, medium: Medium, inputs: list[Any] | None
    ) -> tuple[Self, str]:
        if (self.field is None) == (self.labels is None):
            raise InvalidInput("give one of field, for neighbours to vote on, and labels")
        if self.labels and self.where:
            raise InvalidInput("where has no meaning with labels, as no item votes")
        ready = self.model_copy(update={"labels": self.labels and list(dict.fromkeys(self.labels))})
        if ready.labels:
            ready._label_vectors = vectors_of(table, embedders, "text", ready.labels, False, "labels[{}]".format)
        if inputs is not None:
            ready._embedded = vectors_of(table, embedders, medium, inputs, True, f"{medium} {{}}".format)
        return ready, table.name

    def _classify(self, table: Table, given: Vectors | None) -> list[Classification]:
        queries = self._embedded if given is None else given
        assert queries is not None
        queries, metric = table.settings.form.check(queries, "vector {}".format), table.settings.metric
        if self.labels and self._label_vectors is not None:
            return by_labels(queries, self.labels, self._label_vectors, metric)
        ask = self._ask(table)._replace(unusual=given is None)
        return by_neighbours(
            lambda part, ask: table.search(queries[part], ask), len(queries), ask, str(self.field), metric
        )

    def _ask(self, table: Table) -> Ask:
        return Ask(*self._effort(table.settings), where=condition_of(self.where))


class Classify(Classifying[Classification]):
    """Label a vector, a text, an image or a stored item, which does not vote on itself."""

    route = Route("POST", "/collections/{name}/classify", Classification)

    vector: Vector | None = None
    id: Id | None = None
    text: Text | None = None
    image: Image | None = None

    @property
    def is_slow(self) -> bool:
        return bool(self.labels or self.text) or self.image is not None

    def embedded(self, engine: Engine, name: str, embedders: Embedders) -> tuple[Self, str]:
        if sum(query is not None for query in (self.vector, self.id, self.text, self.image)) != 1:
            raise InvalidInput("give one of vector, id, text and image")
        inputs = [query for query in (self.text, self.image) if query is not None]
        return self._with_media(engine.open(name), embedders, "text" if self.text else "image", inputs or None)

    def run(self, engine: Engine, name: str) -> Classification:
        table, id, vector = engine.open(name), self.id, self.vector

        def near_item(_: object, ask: Ask) -> Found:
            if not (found := table.search_near(str(id), ask)):
                raise no_item(id, name)
            return found

        if id is not None and self.field:
            return by_neighbours(near_item, 1, self._ask(table), self.field, table.settings.metric)[0]
        if id is not None:
            if not (items := table.get([id])):
                raise no_item(id, name)
            vector = items[0].vector
        return self._classify(table, None if vector is None else vector[None])[0]


@dataclass
class Classifications:
    results: list[Classification]


class ClassifyBatch(Classifying[Classifications]):
    """Label many vectors, texts or images."""

    route = Route("POST", "/collections/{name}/classify/batch", Classifications, slow=True)

    vectors: Matrix | None = None
    texts: Texts | None = None
    images: Images | None = None

    @property
    def _given(self) -> list[Sized]:
        return [queries for queries in (self.vectors, self.texts, self.images) if queries is not None]

    @property
    def votes(self) -> int:
        return sum(map(len, self._given)) * (len(self.labels or ()) or self.k)

    def embedded(self, engine: Engine, name: str, embedders: Embedders) -> tuple[Self, str]:
        if len(self._given) != 1:
            raise InvalidInput("give one of vectors, texts and images")
        if self.votes > limits.BATCH_HITS:
            raise InvalidInput(f"that makes {self.votes:,} votes, over {limits.BATCH_HITS:,}: split the batch")
        medium: Medium = "image" if self.texts is None else "text"
        return self._with_media(engine.open(name), embedders, medium, self.images if self.texts is None else self.texts)

    def run(self, engine: Engine, name: str) -> Classifications:
        return Classifications(self._classify(engine.open(name), self.vectors))
