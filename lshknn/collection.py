"""The methods of a collection. Each makes one operation, and hands it to wherever the store runs them."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from lshknn.backend import Backend
from lshknn.engines.protocol import Shortcut
from lshknn.errors import InvalidInput
from lshknn.hashing.model import Family
from lshknn.operations.collections import Describe, Fit, GetModel, SetModel
from lshknn.operations.reads import Count, Get, Scan
from lshknn.operations.search import EsQuery, Search, SearchBatch
from lshknn.operations.writes import Delete, Update, Upsert
from lshknn.values import Hits, Info, Item, Neighbors, Written
from lshknn.vectors import as_vector

Id = str | int
Ids = Id | Iterable[Id]
Objects = Mapping[str, Any] | Iterable[Mapping[str, Any] | None]


class Collection:
    """Items, each an id, a vector and JSON metadata. Wherever `ids` is taken, a bare id is one id."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name, self._backend, self._run = name, backend, backend.run
        self._shortcuts: dict[object, Shortcut] = {}  # by the options of a search that has succeeded

    def __repr__(self) -> str:
        return f"<lshknn.Collection {self.name!r}>"

    def upsert(self, ids: Ids, vectors: ArrayLike, metadata: Objects | None = None, *, wait: bool = True) -> Written:
        """Add items, or replace those with the same id. If one is refused, none is written.

        shop.upsert(["sku-1", "sku-2"], vectors, [{"price": 20}, {"price": 35}])
        """
        return self._run(self.name, Upsert.parse({"ids": ids, "vectors": vectors, "metadata": metadata, "wait": wait}))

    def update(self, ids: Ids, patches: Objects, *, wait: bool = True) -> Written:
        """Merge a patch into each item's metadata. None removes a field.

        shop.update("sku-1", {"price": 18, "badge": None})
        """
        return self._run(self.name, Update.parse({"ids": ids, "patches": patches, "wait": wait}))

    def delete(self, ids: Ids, *, wait: bool = True) -> Written:
        return self._run(self.name, Delete.parse({"ids": ids, "wait": wait}))

    def get(self, ids: Ids) -> list[Item]:
        """The items, each once, in the order asked for. Unknown ids are left out."""
        return self._run(self.name, Get.parse({"ids": ids})).items

    def count(self) -> int:
        return self._run(self.name, Count()).count

    def scan(self) -> Iterator[Item]:
        """All items in order of id, fetched a page at a time. One that exists throughout is seen exactly once."""
        cursor = None
        while True:
            page = self._run(self.name, Scan.parse({"cursor": cursor}))
            yield from page.items
            if (cursor := page.cursor) is None:
                return

    def info(self) -> Info:
        return self._run(self.name, Describe())

    def fit(self, sample: ArrayLike | None = None, family: Family = "cells", **parameters: float) -> Info:
        """Fit hash functions to the stored vectors, or to a sample, and calibrate them. Until then, search is exact."""
        return self._run(self.name, Fit.parse({"sample": sample, "family": family, **parameters}))

    def model(self) -> dict[str, Any]:
        """The model document, ready for `json.dump`."""
        return self._run(self.name, GetModel()).model_dump(mode="json")

    def set_model(self, document: Mapping[str, Any]) -> Info:
        """Use the hash functions of a model document, and calibrate them on this collection."""
        return self._run(self.name, SetModel.parse(document))

    def search(
        self,
        vector: ArrayLike | None = None,
        k: int = 10,
        *,
        id: Id | None = None,
        recall: float | None = None,
        exact: bool = False,
        candidates: int | None = None,
        include: Sequence[Literal["metadata", "vector"]] = ("metadata",),
    ) -> Hits:
        """The k items nearest to a vector, or to the stored item `id`, which is left out.

        for hit in shop.search(id="sku-1", k=5):
            print(hit.id, hit.distance, hit.metadata)
        """
        options = None
        try:
            options = k, id, recall, exact, candidates, len(include), *include
            if (hits := self._shortcuts[options](as_vector(vector))) is not None:
                return hits
        except (KeyError, TypeError, InvalidInput):  # new options, or wrong ones, which the general path will name
            pass
        effort = {"recall": recall, "exact": exact, "candidates": candidates}
        search = Search.parse({"vector": vector, "k": k, "id": id, "include": include, **effort})
        hits = self._run(self.name, search)
        if options and len(self._shortcuts) < 100 and (shortcut := self._backend.shortcut(self.name, search)):
            with contextlib.suppress(TypeError):
                self._shortcuts[options] = shortcut
        return hits

    def search_batch(
        self,
        vectors: ArrayLike,
        k: int = 10,
        *,
        recall: float | None = None,
        exact: bool = False,
        candidates: int | None = None,
        threads: int | None = None,
    ) -> Neighbors:
        """The ids and distances of the k items nearest to each vector. By default it uses all cores."""
        effort = {"recall": recall, "exact": exact, "candidates": candidates}
        return self._run(self.name, SearchBatch.parse({"vectors": vectors, "k": k, "threads": threads, **effort}))

    def es_query(
        self,
        vector: ArrayLike,
        k: int = 10,
        *,
        recall: float | None = None,
        exact: bool = False,
        candidates: int | None = None,
    ) -> dict[str, Any]:
        """In a cluster: the body of this search, to add your own clauses to and send to `info().index` at once.

        body = shop.es_query(vector, k=10)
        body["query"]["bool"]["filter"].append({"term": {"metadata.brand": "acme"}})
        """
        effort = {"recall": recall, "exact": exact, "candidates": candidates}
        return self._run(self.name, EsQuery.parse({"vector": vector, "k": k, **effort}))
