"""The methods of a collection. Each makes one operation, and hands it to wherever the store runs them."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import PIL.Image
from numpy.typing import ArrayLike

from lshknn import plots
from lshknn.backend import Backend
from lshknn.hashing.model import Family
from lshknn.images import from_python
from lshknn.names import is_bare
from lshknn.operations import analyses
from lshknn.operations.base import Operation
from lshknn.operations.batches import RangeSearch, SearchBatch
from lshknn.operations.classifying import Classify, ClassifyBatch
from lshknn.operations.collections import Describe
from lshknn.operations.media import Embed
from lshknn.operations.models import Evaluate, Fit, GetModel, SetModel
from lshknn.operations.reads import Count, Get, Page, Scan
from lshknn.operations.search import EsQuery, Search, SearchMany
from lshknn.operations.writes import Delete, Update, Upsert
from lshknn.progress import following
from lshknn.shortcuts import Shortcuts
from lshknn.values import Classification, Cluster, Evaluation, Hits, Info, Item, Map, Neighbors, Ranges, Written
from lshknn.vectors import Floats

Id = str | int
Ids = Id | Iterable[Id]
Objects = Mapping[str, Any] | Iterable[Mapping[str, Any] | None]
Where = Mapping[str, Any]
Examples = Id | Mapping[str, Any] | Iterable[Id | Mapping[str, Any] | ArrayLike]
Image = str | os.PathLike[str] | bytes | PIL.Image.Image
Images = Image | Iterable[Image]
AnyPage = TypeVar("AnyPage", bound=Page | analyses.NeighborsPage)


class Effort(TypedDict, total=False):
    """How hard to search, as for `Collection.search`."""

    recall: float | None
    exact: bool
    candidates: int | None
    nprobe: int | None


def _images(images: Any) -> list[Any] | None:
    return None if images is None else list(map(from_python, [images] if is_bare(images) else images))


class Collection:
    """Items, each an id, a vector and JSON metadata. Wherever `ids` is taken, a bare id is one id."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name, self._backend, self._run = name, backend, backend.run
        self._shortcuts = Shortcuts()

    def __repr__(self) -> str:
        return f"<lshknn.Collection {self.name!r}>"

    def upsert(
        self,
        ids: Ids,
        vectors: ArrayLike | None = None,
        metadata: Objects | None = None,
        *,
        texts: str | Iterable[str] | None = None,
        images: Images | None = None,
        merge: bool = False,
        wait: bool = True,
        times: Iterable[tuple[datetime, datetime]] | None = None,
    ) -> Written:
        """Add items, or replace those with the same id. If one is refused, none is written.

        With `merge`, the metadata is a patch, as for `update`: fields that it does not name stay as they are.
        `texts` or `images` take the place of vectors if the collection has an embedder. They are not stored.

        shop.upsert(["sku-1", "sku-2"], vectors, [{"price": 20}, {"price": 35}])
        """
        columns = {"ids": ids, "vectors": vectors, "texts": texts, "images": _images(images), "metadata": metadata}
        return self._run(self.name, Upsert.parse({**columns, "times": times, "merge": merge, "wait": wait}))

    def update(self, ids: Ids, patches: Objects, *, wait: bool = True) -> Written:
        """Merge a patch into each item's metadata. None removes a field.

        shop.update("sku-1", {"price": 18, "badge": None})
        """
        return self._run(self.name, Update.parse({"ids": ids, "patches": patches, "wait": wait}))

    def delete(self, ids: Ids | None = None, *, where: Where | None = None, wait: bool = True) -> Written:
        """Delete items by id, or all that match a filter."""
        return self._run(self.name, Delete.parse({"ids": ids, "where": where, "wait": wait}))

    def get(self, ids: Ids) -> list[Item]:
        """The items, each once, in the order asked for. Unknown ids are left out."""
        return self._run(self.name, Get.parse({"ids": ids})).items

    def count(self, where: Where | None = None) -> int:
        return self._run(self.name, Count.parse({"where": where})).count

    def scan(self, where: Where | None = None) -> Iterator[Item]:
        """All items in order of id, fetched a page at a time. One that exists throughout is seen exactly once."""
        for page in self._pages(Scan, {"where": where}):
            yield from page.items

    def embed(self, texts: str | Iterable[str] | None = None, *, images: Images | None = None) -> Floats:
        """The vectors that a search for each would use, for `search_batch`, `fit(queries=...)` and `evaluate`."""
        return self._run(self.name, Embed.parse({"texts": texts, "images": _images(images)}))

    def info(self) -> Info:
        return self._run(self.name, Describe())

    def fit(
        self,
        /,
        sample: ArrayLike | None = None,
        family: Family | None = None,
        queries: ArrayLike | None = None,
        *,
        wait: bool = True,
        **parameters: float,
    ) -> Info:
        """Fit hash functions now, to the stored vectors or to a sample. A collection also does that by itself.

        Later refits keep the family, the parameters, and `queries`: real ones, for the recall target to hold for.
        """
        options = {"sample": sample, "family": family, "queries": queries, "wait": wait}
        with following(self.name, lambda: self.info().job):
            return self._run(self.name, Fit.parse({**options, **parameters}))

    def model(self) -> dict[str, Any]:
        """The model document, ready for `json.dump`."""
        return self._run(self.name, GetModel()).model_dump(mode="json")

    def set_model(self, document: Mapping[str, Any]) -> Info:
        """Use the hash functions of a model document, and calibrate them on this collection."""
        with following(self.name, lambda: self.info().job):
            return self._run(self.name, SetModel.parse(document))

    def evaluate(
        self,
        queries: ArrayLike | None = None,
        k: int = 10,
        *,
        where: Where | None = None,
        recall: float | None = None,
        sample: int = 300,
        plot: str | os.PathLike[str] | None = None,
    ) -> Evaluation:
        """Measure recall and time against exact search, for up to `sample` of the queries, or of the stored items.

        report = shop.evaluate(plot="recall.png")
        print(report.recall, report.low, report.high, report.p50_ms)
        """
        options = {"queries": queries, "k": k, "where": where, "recall": recall, "sample": sample}
        with plots.drawing(plot) as figure:
            evaluation = self._run(self.name, Evaluate.parse(options))
            if figure:
                plots.draw_evaluation(figure, self.name, evaluation)
        return evaluation

    def search(
        self,
        vector: ArrayLike | None = None,
        k: int = 10,
        *,
        id: Id | None = None,
        text: str | None = None,
        image: Image | None = None,
        like: Examples | None = None,
        unlike: Examples | None = None,
        where: Where | None = None,
        recall: float | None = None,
        exact: bool = False,
        candidates: int | None = None,
        nprobe: int | None = None,
        radius: float | None = None,
        offset: int | None = None,
        depth: int | None = None,
        group_by: str | None = None,
        diversity: float | None = None,
        boost: Sequence[Mapping[str, Any]] | None = None,
        keywords: str | None = None,
        include: Sequence[Literal["metadata", "vector"]] = ("metadata",),
        fields: Sequence[str] | None = None,
        explain: bool = False,
    ) -> Hits:
        """The k items nearest to a vector, text or image, or to the items in `id` and `like`, which are left out.

        for hit in shop.search(id="sku-1", k=5, where={"in_stock": True, "price": {"$lt": 50}}, group_by="product"):
            print(hit.id, hit.distance, hit.metadata)
        """
        kind = None
        if (
            id is like is unlike is text is image is None
            and radius is offset is depth is diversity is None
            and group_by is keywords is fields is None
            and boost is None
        ):
            try:
                kind = k, recall, exact, candidates, nprobe, explain, len(include), *include
            except TypeError:  # the general path will name it
                kind = None
            if (hits := self._shortcuts.search(kind, vector, where)) is not None:
                return hits
        options = {"id": id, "like": like, "unlike": unlike, "where": where, "recall": recall, "candidates": candidates}
        options |= {"radius": radius, "offset": offset, "depth": depth, "group_by": group_by, "diversity": diversity}
        options |= {"boost": boost, "keywords": keywords, "fields": fields, "text": text, "image": from_python(image)}
        options |= {"nprobe": nprobe}
        given = {name: value for name, value in options.items() if value is not None}
        search = Search.parse(
            {"vector": vector, "k": k, "exact": exact, "include": include, "explain": explain, **given}
        )
        hits = self._run(self.name, search)
        if kind:
            with contextlib.suppress(TypeError):
                self._shortcuts.keep(kind, where, self._backend.shortcut(self.name, search))
        return hits

    def search_many(self, queries: Iterable[Mapping[str, Any]]) -> list[Hits]:
        """Several searches in one round trip, each a dictionary of the arguments of `search`.

        similar, cheaper = shop.search_many([{"id": "sku-1"}, {"id": "sku-1", "where": {"price": {"$lt": 20}}}])
        """
        if isinstance(queries, Iterable) and not isinstance(queries, Mapping | str):
            queries = [
                {**query, "image": from_python(query["image"])}
                if isinstance(query, Mapping) and "image" in query
                else query
                for query in queries
            ]
        return self._run(self.name, SearchMany.parse({"queries": queries}))

    def search_batch(
        self,
        vectors: ArrayLike,
        k: int = 10,
        *,
        where: Where | None = None,
        recall: float | None = None,
        exact: bool = False,
        candidates: int | None = None,
        nprobe: int | None = None,
        threads: int | None = None,
    ) -> Neighbors:
        """The ids and distances of the k items nearest to each vector. By default it uses all cores."""
        effort = {"recall": recall, "exact": exact, "candidates": candidates, "nprobe": nprobe}
        return self._run(
            self.name, SearchBatch.parse({"vectors": vectors, "k": k, "where": where, "threads": threads, **effort})
        )

    def range_search(
        self,
        vectors: ArrayLike,
        radius: float,
        *,
        where: Where | None = None,
        recall: float | None = None,
        exact: bool = False,
        threads: int | None = None,
    ) -> Ranges:
        """All items within a distance of each vector, laid out as by faiss.

        lims, distances, ids = shop.range_search(vectors, 0.05)
        near_the_first = ids[lims[0] : lims[1]]
        """
        options = {"where": where, "recall": recall, "exact": exact, "threads": threads}
        return self._run(self.name, RangeSearch.parse({"vectors": vectors, "radius": radius, **options}))

    def es_query(
        self,
        vector: ArrayLike,
        k: int = 10,
        *,
        recall: float | None = None,
        exact: bool = False,
        candidates: int | None = None,
        nprobe: int | None = None,
    ) -> dict[str, Any]:
        """In a cluster: the body of this search, to add your own clauses to and send to `info().index` at once.

        Clauses can use the fields named in `create(mapping=...)`. They only thin out the candidates, so one that few
        items pass costs hits and recall, unless the search is `exact`. `search(where=...)` has no such cost.

        body = shop.es_query(vector, k=10)
        body["query"]["bool"]["filter"].append({"term": {"metadata.brand": "acme"}})
        """
        effort = {"recall": recall, "exact": exact, "candidates": candidates, "nprobe": nprobe}
        return self._run(self.name, EsQuery.parse({"vector": vector, "k": k, **effort}))

    def classify(
        self,
        vector: ArrayLike | None = None,
        field: str | None = None,
        k: int = 10,
        *,
        id: Id | None = None,
        text: str | None = None,
        image: Image | None = None,
        labels: Sequence[str] | None = None,
        where: Where | None = None,
        **effort: Unpack[Effort],
    ) -> Classification:
        """Label a query by the vote of the k nearest items that have `field`, or by the nearest of some `labels`.

        shop.classify(vector, "category").label
        shop.classify(text="It came broken", labels=["a complaint", "praise"]).votes
        """
        query = {"vector": vector, "id": id, "text": text, "image": from_python(image)}
        return self._run(
            self.name, Classify.parse({**query, "field": field, "k": k, "labels": labels, "where": where, **effort})
        )

    def classify_batch(
        self,
        vectors: ArrayLike | None = None,
        field: str | None = None,
        k: int = 10,
        *,
        texts: Iterable[str] | None = None,
        images: Images | None = None,
        labels: Sequence[str] | None = None,
        where: Where | None = None,
        **effort: Unpack[Effort],
    ) -> list[Classification]:
        queries = {"vectors": vectors, "texts": texts, "images": _images(images)}
        options = {"field": field, "k": k, "labels": labels, "where": where, **effort}
        return self._run(self.name, ClassifyBatch.parse(queries | options)).results

    def cluster(
        self, count: int, *, where: Where | None = None, field: str | None = None, typical: int = 5
    ) -> list[Cluster]:
        """Divide the items into k-means groups, the largest first. `field` is where to write each item's number."""
        options = {"count": count, "where": where, "typical": typical}
        if field is None:
            return self._run(self.name, analyses.Cluster.parse(options)).clusters
        return self._run(self.name, analyses.WriteClusters.parse({**options, "field": field})).clusters

    def duplicates(
        self, radius: float, *, where: Where | None = None, recall: float | None = None, exact: bool = False
    ) -> list[list[str]]:
        """The groups of ids in which each item is within the radius of another, the largest first."""
        options = {"radius": radius, "where": where, "recall": recall, "exact": exact}
        return self._run(self.name, analyses.Duplicates.parse(options)).groups

    def neighbors(
        self, k: int = 10, *, where: Where | None = None, **effort: Unpack[Effort]
    ) -> Iterator[tuple[str, Hits]]:
        """Each item's id and its k nearest others, in order of id, worked out a page at a time."""
        for page in self._pages(analyses.Neighbors, {"k": k, "where": where, **effort}):
            yield from zip(page.ids, map(Hits, page.neighbors, page.distances), strict=True)

    def save_neighbors(
        self, path: str | os.PathLike[str], k: int = 10, *, where: Where | None = None, **effort: Unpack[Effort]
    ) -> int:
        """Stream `neighbors` to a .csv, .tsv, .jsonl or .parquet file. Return how many items it has."""
        from lshknn.files.neighbors import save  # its libraries are slow to import

        return save(Path(path), self.neighbors(k, where=where, **effort), self.count(where))

    def map(
        self,
        color: str | None = None,
        *,
        clusters: int | None = None,
        where: Where | None = None,
        sample: int = 10_000,
        plot: str | os.PathLike[str] | None = None,
    ) -> Map:
        """Lay up to `sample` items out on a plane, labelled by the field `color` or by so many `clusters`.

        shop.map("category", plot="map.png")
        """
        request = analyses.Map.parse({"color": color, "clusters": clusters, "where": where, "sample": sample})
        with plots.drawing(plot) as figure:
            layout = self._run(self.name, request)
            if figure:
                plots.draw_map(figure, self.name, color or "cluster", layout, is_numbered=bool(clusters))
        return layout

    def _pages(self, kind: type[Operation[AnyPage]], arguments: dict[str, Any]) -> Iterator[AnyPage]:
        page = self._run(self.name, kind.parse(arguments))
        yield page
        while page.cursor is not None:
            page = self._run(page.collection, kind.parse({**arguments, "cursor": page.cursor}))
            yield page
