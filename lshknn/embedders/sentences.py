"""Text, by a sentence-transformers model from the Hugging Face hub or a folder."""

import threading
from collections.abc import Sequence
from typing import Any

from lshknn.embedders.base import Medium, failing_as
from lshknn.extras import needs

with needs("text"):
    from sentence_transformers import SentenceTransformer


class Sentences:
    medium: Medium = "text"

    def __init__(self, model: str) -> None:
        self._turn = threading.Lock()  # its tokenizer cannot be shared, and each call uses all cores anyway
        with failing_as(f"the model {model!r} cannot be loaded"):
            self._model = SentenceTransformer(model, model_kwargs={"dtype": "float32"})  # many CPUs emulate 16 bits
            self.dim: int = self.embed(["."], False).shape[1]

    def embed(self, inputs: Sequence[str], as_queries: bool) -> Any:
        """Some models put a prompt of their own before queries, and another before documents."""
        encode = self._model.encode_query if as_queries else self._model.encode_document
        with self._turn:
            return encode(list(inputs), show_progress_bar=False)
