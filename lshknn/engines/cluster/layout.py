"""An item as a document, and the index that holds such documents. docs/cluster.md lists the fields.

A document has two slots for a model's entries, one for even generations and one for odd. A fit fills one while
searches go on in the other. A document whose slot holds another generation than a search wants is a stray.
"""

import binascii
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from lshknn import limits
from lshknn import metadata as meta
from lshknn.engines.cluster import filters
from lshknn.engines.cluster.catalogue import FORMAT
from lshknn.engines.cluster.client import Json
from lshknn.engines.cluster.finders import Finder
from lshknn.filters.words import words_in
from lshknn.hashing.base import lengths
from lshknn.values import Settings
from lshknn.vectors import Numbers, bytes_to_base64

_BYTES = {"type": "binary", "doc_values": True}
_FIELDS = {
    "id": {"type": "keyword"},
    "vector": _BYTES,
    "json": _BYTES,
    "created": {"type": "long"},
    "updated": {"type": "long"},
    "stored": {"type": "long"},
    "length": {"type": "float"},
    "lot": {"type": "integer", "index": False},
    "place": {"type": "long", "index": False},
    "tokens": {"type": "keyword", "doc_values": False},
    "terms": {"type": "keyword", "doc_values": False},
    "points": {"type": "ip"},
    "words": {"type": "text", "analyzer": "whitespace", "index_options": "freqs"},
    **{f"generation{slot}": {"type": "long"} for slot in (0, 1)},
    **{f"sketch{slot}": _BYTES for slot in (0, 1)},
}


def definition(alias: str, settings: Settings) -> Json:
    replicas = settings.replicas
    native = {"type": "object", "dynamic": False, "properties": settings.model_dump()["mapping"] or {}}
    return {
        "aliases": {alias: {}},
        "settings": {
            "number_of_shards": settings.shards,
            **({"auto_expand_replicas": "0-1"} if replicas is None else {"number_of_replicas": replicas}),
            "refresh_interval": "1s",  # unless this is stated, a shard that nobody searches stops refreshing
            "max_result_window": 2 * limits.K,  # a search fetches the items that it leaves out too
            "sort.field": "place",  # so that the sketches of a cell lie side by side
        },
        "mappings": {"dynamic": "strict", "_meta": {"format": FORMAT}, "properties": {**_FIELDS, "metadata": native}},
    }


Version = tuple[int, int]  # a sequence number and a primary term
ABSENT: Version = (-1, 0)  # that of a document which does not exist


class Record(NamedTuple):
    """All that a document holds but what is derived. Times are in microseconds since 1970."""

    id: str
    vector: Numbers  # the form's row, of any 32-bit type
    json: bytes | None  # the metadata
    created: int
    updated: int
    stored: int  # when the vector was
    version: Version | None = None  # that it was read at


RECORD_FIELDS = list(Record._fields[:-1])


def decoded(text: str) -> bytes:
    return binascii.a2b_base64(text + "==")  # OpenSearch leaves the padding off doc values


def _encoded(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def version_of(document: Json) -> Version | None:
    return (document["_seq_no"], document["_primary_term"]) if "_seq_no" in document else None


def record_of(document: Json) -> Record:
    """From a document that was fetched with its source, or from a hit with its doc values."""
    fields = document.get("_source") or {name: values[0] for name, values in document["fields"].items()}
    vector, json = np.frombuffer(decoded(fields["vector"]), "<f4"), decoded(fields.get("json", "")) or None
    return Record(
        fields["id"], vector, json, fields["created"], fields["updated"], fields["stored"], version_of(document)
    )


def documents(records: Sequence[Record], finders: Sequence[Finder], settings: Settings) -> list[bytes]:
    """The source of each record, with entries for each finder's generation. The last finder's decide its place."""
    sources: list[Json] = [
        {
            "id": id,
            "created": created,
            "updated": updated,
            "stored": stored,
            "lot": zlib.crc32(id.encode()) >> 1,
            "generation0": 0,
            "generation1": 0,
            "tokens": [],
            "vector": bytes_to_base64(vector),
        }
        for id, vector, _, created, updated, stored, _ in records
    ]
    for record, source in zip(records, sources, strict=True):
        if record.json:
            (metadata,) = meta.loads([record.json])
            source |= {"json": _encoded(record.json), "words": words_in(metadata), **filters.fields(metadata)}
            if settings.mapping:
                source["metadata"] = _native(metadata, settings.mapping)
    vectors = settings.form.stack([record.vector for record in records])
    if settings.metric == "dot" and records:
        for source, length in zip(sources, lengths(vectors).tolist(), strict=True):
            source["length"] = length
    for finder in finders if records else ():
        generation, stamp, sketch_field = finder.generation, *(f"{f}{finder.slot}" for f in ("generation", "sketch"))
        for source, (tokens, sketch) in zip(sources, finder.lay_out(vectors), strict=True):
            source[stamp], source["place"] = generation, tokens[0]
            source["tokens"] += finder.terms(tokens)
            if sketch:
                source[sketch_field] = _encoded(sketch)
    return [to_json(source) for source in sources]


def _native(metadata: meta.Metadata, mapping: Iterable[str]) -> Json:
    """The fields that are mapped, under their dotted paths, which the cluster expands again."""
    found = {path: list(meta.at(metadata, path)) for path in mapping}
    return {path: values[0] if len(values) == 1 else values for path, values in found.items() if values}
