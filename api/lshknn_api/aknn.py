"""The routes of the ElastiK Nearest Neighbors plugin, as operations on `l2` collections with `hyperplanes` models.

The plugin stores a model by itself, before any index uses it. Here it is kept by a collection of its own.
"""

import contextlib
import hashlib
import re
import time
from typing import Any

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from lshknn import limits, vectors
from lshknn.engines.protocol import Engine
from lshknn.errors import Conflict, InvalidInput, NotFound
from lshknn.hashing.tokens import MAX_BITS, MAX_TABLES
from lshknn.names import Id, Name
from lshknn.operations.base import Operation, Route
from lshknn.operations.collections import Create, Describe, Drop
from lshknn.operations.models import Fit, GetModel, SetModel
from lshknn.operations.reads import Count, Counted
from lshknn.operations.search import Search
from lshknn.operations.writes import Upsert
from lshknn.values import Hit
from lshknn.vectors import Matrix, Vector
from lshknn_api.items import GetItem


class Took(TypedDict):
    took: int


class Indexed(Took):
    size: int


class AknnHit(TypedDict):
    _id: str
    _index: str
    _type: str
    _score: float
    _source: dict[str, Any]


class AknnHits(TypedDict):
    max_score: float
    total: int
    hits: list[AknnHit]


class AknnReply(Took):
    timed_out: bool
    hits: AknnHits


def _since(start: float) -> int:
    return round(1000 * (time.perf_counter() - start))


def _holder_of(uri: str) -> str:
    """The name of the collection that keeps a model."""
    readable = re.sub(r"[^A-Za-z0-9_-]", ".", uri)[:70]
    return f"aknn-model.{readable}.{hashlib.sha256(uri.encode()).hexdigest()[:12]}"


class ModelSource(BaseModel, extra="forbid"):
    description: str = Field("", alias="_aknn_description")
    tables: int = Field(alias="_aknn_nb_tables", ge=1, le=MAX_TABLES)
    bits: int = Field(alias="_aknn_nb_bits_per_table", ge=1, le=MAX_BITS)
    dim: int = Field(alias="_aknn_nb_dimensions", ge=1, le=limits.DIM)


class AknnCreate(Operation[Took]):
    """Fit a model to a sample, and store it under index, type and id. Indices that use an older one keep that."""

    route = Route("POST", "/_aknn_create", Took, writes=True, query=("pretty",))

    index: str = Field(alias="_index")
    type: str = Field(alias="_type")
    id: Id = Field(alias="_id")
    source: ModelSource = Field(alias="_source")
    sample: Matrix = Field(alias="_aknn_vector_sample", description="2 × tables × bits vectors.")

    def run(self, engine: Engine, name: str) -> Took:
        start, source, holder = time.perf_counter(), self.source, _holder_of(f"{self.index}/{self.type}/{self.id}")
        needed = 2 * source.tables * source.bits
        if (given := len(vectors.check(self.sample, source.dim, "l2", "_aknn_vector_sample[{}]".format))) < needed:
            raise InvalidInput(f"_aknn_vector_sample: expected 2 × tables × bits = {needed} vectors, not {given}")
        about = {"ids": "model", "vectors": self.sample[0], "metadata": source.model_dump(by_alias=True)}
        description = Upsert.parse(about)
        with contextlib.suppress(NotFound):
            if Describe().perform(engine, holder).dim != source.dim:
                Drop().run(engine, holder)
        Create.parse({"dim": source.dim, "metric": "l2", "exist_ok": True}).run(engine, holder)
        description.run(engine, holder)
        fit = {"sample": self.sample, "family": "hyperplanes", "tables": source.tables, "bits": source.bits}
        Fit.parse(fit).run(engine, holder)
        return {"took": _since(start)}


class DocumentSource(BaseModel, extra="allow"):
    """Every other field is metadata."""

    aknn_vector: Vector = Field(alias="_aknn_vector")


class AknnDocument(BaseModel, extra="forbid"):
    id: Id = Field(alias="_id")
    source: DocumentSource = Field(alias="_source")


class AknnIndex(Operation[Indexed]):
    """Store documents. The collection is made on first use, with the given model."""

    route = Route("POST", "/_aknn_index", Indexed, writes=True, query=("pretty",))

    index: Name = Field(alias="_index")
    type: str = Field(alias="_type")
    uri: str = Field(alias="_aknn_uri", description="The model's index/type/id.")
    documents: list[AknnDocument] = Field(alias="_aknn_docs")

    def run(self, engine: Engine, name: str) -> Indexed:
        start, documents = time.perf_counter(), self.documents
        ids, sources = [document.id for document in documents], [document.source for document in documents]
        columns = {"vectors": [s.aknn_vector for s in sources], "metadata": [s.model_extra for s in sources]}
        upsert = Upsert.parse({"ids": ids, **columns})
        try:
            engine.open(_holder_of(self.uri))
        except NotFound:
            raise NotFound(f"there is no model at {self.uri!r:.200}: make it with /_aknn_create") from None
        engine.revalidate(self.index)
        try:
            has_model = engine.open(self.index).view().status.hasher is not None
        except NotFound:
            has_model = False
        if not has_model:
            self._make_collection(engine, upsert)
        _check_metric(engine, self.index)
        upsert.perform(engine, self.index)
        return {"took": _since(start), "size": len(documents)}

    def churn(self, name: str, reply: Indexed) -> tuple[str, int]:
        return self.index, reply["size"]

    def _make_collection(self, engine: Engine, upsert: Upsert) -> None:
        model = GetModel().perform(engine, _holder_of(self.uri))
        assert upsert.vectors is not None
        vectors.check(upsert.vectors, model.hasher.dim, "l2", lambda i: f"the vector of item {upsert.ids[i]!r}")
        # It may exist already, with settings of the user's own, or be getting this model from another request.
        with contextlib.suppress(Conflict):
            Create.parse({"dim": model.hasher.dim, "metric": "l2"}).run(engine, self.index)
        with contextlib.suppress(Conflict):
            SetModel.parse({"format": model.format, "hasher": model.hasher}).run(engine, self.index)


class AknnSearch(Operation[AknnReply]):
    """Find the k2 documents nearest to a stored one, itself included, among k1 candidates. `_score` is the distance."""

    route = Route("GET", "/{name}/{type}/{id}/_aknn_search", AknnReply, query=("k1", "k2", "pretty"))

    type: str
    id: Id
    k1: int = Field(99, ge=1, le=limits.K)
    k2: int = Field(10, ge=1, le=limits.K)

    def run(self, engine: Engine, name: str) -> AknnReply:
        start, k = time.perf_counter(), min(self.k1, self.k2)
        _check_metric(engine, name)
        found = [Hit(self.id, 0.0, GetItem(id=self.id).run(engine, name).metadata)]
        if k > 1:
            found += Search.parse({"id": self.id, "k": k - 1, "candidates": self.k1 - 1}).run(engine, name)
        hits: list[AknnHit] = [
            {"_id": hit.id, "_index": name, "_type": self.type, "_score": hit.distance, "_source": hit.metadata or {}}
            for hit in found
        ]
        return {"took": _since(start), "timed_out": False, "hits": {"max_score": 0, "total": len(hits), "hits": hits}}


class AknnCount(Operation[Counted]):
    """Count the documents."""

    route = Route("GET", "/{name}/{type}/_count", Counted, query=("pretty",))

    type: str

    def run(self, engine: Engine, name: str) -> Counted:
        return Count().run(engine, name)


def _check_metric(engine: Engine, name: str) -> None:
    if (metric := engine.open(name).settings.metric) != "l2":
        raise InvalidInput(f"the _aknn_ routes are for collections under l2, and {name!r} is under {metric}")


AKNN_OPERATIONS: tuple[type[Operation[Any]], ...] = (AknnCreate, AknnIndex, AknnSearch, AknnCount)
