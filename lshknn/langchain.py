"""A LangChain vector store."""

import contextlib
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Self

from lshknn.collection import Collection
from lshknn.database import Database, connect
from lshknn.errors import Conflict, InvalidInput, NotFound
from lshknn.extras import needs
from lshknn.local import Store
from lshknn.names import check_name
from lshknn.values import Hit, Item
from lshknn.vectors import Metric

with needs("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore

_RELEVANCE: dict[Metric, Callable[[float], float]] = {  # from 0 to 1 for vectors of unit length
    "cosine": lambda distance: 1 - distance / 2,
    "l2": lambda distance: 1 - distance**2 / 4,
    "dot": lambda distance: (1 - distance) / 2,
}


class LshknnVectorStore(VectorStore):
    """Documents are items, with their text in the metadata field `text_key`. The first write makes the collection.

    Searches take `filter`, which is lshknn's `where`, and any other option of `Collection.search`.

        store = LshknnVectorStore(embeddings, "./data", "articles")
        store.similarity_search("boots", k=4, filter={"price": {"$lt": 50}})
    """

    def __init__(
        self,
        embedding: Embeddings,
        store: "Store | Database" = "lshknn-data",
        name: str = "langchain",
        *,
        metric: Metric = "cosine",
        text_key: str = "page_content",
    ) -> None:
        self.db = store if isinstance(store, Database) else connect(store)
        self._embedding, self._name, self._metric, self._text_key = embedding, check_name(name), metric, text_key
        self._collection: Collection | None = None

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        (store := cls(embedding, **options)).add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def add_documents(self, documents: list[Document], ids: Sequence[str | None] | None = None, **_: Any) -> list[str]:
        given = [document.id for document in documents] if ids is None else ids
        made = [id or str(uuid.uuid4()) for id in given]
        if any(self._text_key in document.metadata for document in documents):
            raise InvalidInput(f"the metadata has a field {self._text_key!r}: choose another text_key")
        if documents:
            vectors = self._embedding.embed_documents([document.page_content for document in documents])
            if not self._existing():
                with contextlib.suppress(Conflict):
                    self.db.create(self._name, len(vectors[0]), self._metric)
            metadata = [{**document.metadata, self._text_key: document.page_content} for document in documents]
            (self._existing() or self.db[self._name]).upsert(made, vectors, metadata)
        return made

    def delete(self, ids: list[str] | None = None, filter: dict[str, Any] | None = None, **_: Any) -> bool:
        if shop := self._existing():
            shop.delete(ids, where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(self._document, shop.get(ids))) if (shop := self._existing()) else []

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(self, embedding: list[float], k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self._search(embedding, k, **options)]

    def similarity_search_with_score(self, query: str, k: int = 4, **options: Any) -> list[tuple[Document, float]]:
        """The score is the distance."""
        return self._search(self._embedding.embed_query(query), k, **options)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **options)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        return self.similarity_search_by_vector(
            embedding, k, depth=max(k, fetch_k), diversity=1 - lambda_mult, **options
        )

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        relevance = _RELEVANCE[shop.info().metric if (shop := self._existing()) else self._metric]
        return lambda distance: min(max(relevance(distance), 0), 1)

    def _existing(self) -> Collection | None:
        with contextlib.suppress(NotFound):
            self._collection = self._collection or self.db[self._name]
        return self._collection

    def _search(self, vector: list[float], k: int, filter: Any = None, **options: Any) -> list[tuple[Document, float]]:
        hits = shop.search(vector, k, **{"where": filter} | options) if (shop := self._existing()) else ()
        return [(self._document(hit), hit.distance) for hit in hits]

    def _document(self, found: Hit | Item) -> Document:
        metadata = dict(found.metadata or {})
        return Document(id=found.id, page_content=str(metadata.pop(self._text_key, "")), metadata=metadata)
