"""The queries in a file of vectors or text, or in a folder of images."""

from pathlib import Path

from lshknn.collection import Collection
from lshknn.files import formats
from lshknn.files.records import needed, text_in, vector_in
from lshknn.files.source import Reading
from lshknn.forms import form_of
from lshknn.vectors import DENSE_METRICS, Vectors, as_vectors


def queries_in(path: Path, shop: Collection) -> Vectors:
    with formats.naming(path):
        source, parts = formats.read(path, None, Reading()), []
        roles, info = source.roles, shop.info()
        set_form = None if info.metric in DENSE_METRICS else form_of(info.dim, info.metric)
        for records, _, _, vectors in source.chunks:
            if roles.vector:
                parts.append(
                    as_vectors([vector_in(r, roles.vector, set_form) for r in records] if vectors is None else vectors)
                )
            elif roles.text:
                parts.append(shop.embed([text_in(record, roles.text) for record in records]))
            else:
                folder = path if path.is_dir() else path.parent
                parts.append(shop.embed(images=[folder / str(needed(record, str(roles.image))) for record in records]))
        return as_vectors([row for part in parts for row in part])
