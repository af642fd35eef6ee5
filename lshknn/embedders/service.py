"""Text, by OpenAI's `/v1/embeddings` or any service like it, at OPENAI_BASE_URL and with OPENAI_API_KEY."""

import functools
import os
from collections.abc import Iterator, Sequence

from lshknn.embedders.base import BadInput, Medium
from lshknn.errors import Unavailable
from lshknn.extras import needs

with needs("openai"):
    import openai

MOST_INPUTS, MOST_TOKENS = 2048, 300_000  # in one request; a token takes at least a byte
RETRIES, TIMEOUT = 8, 120  # the client waits as long as Retry-After says, or ever longer


class Service:
    medium: Medium = "text"

    def __init__(self, model: str) -> None:
        key = os.environ.get("OPENAI_API_KEY")
        if not (key or os.environ.get("OPENAI_BASE_URL")):
            raise Unavailable("set OPENAI_API_KEY, or OPENAI_BASE_URL for another service than OpenAI's")
        self._client = openai.OpenAI(api_key=key or "none", max_retries=RETRIES, timeout=TIMEOUT)
        self._model, self._most = model, MOST_INPUTS

    @functools.cached_property
    def dim(self) -> int:
        try:
            return len(self._ask(["."], 0)[0])
        except BadInput as error:
            raise Unavailable(str(error)) from None

    def embed(self, inputs: Sequence[str], as_queries: bool) -> list[list[float]]:
        return [vector for start, end in self._requests(inputs) for vector in self._ask(inputs[start:end], start)]

    def _requests(self, inputs: Sequence[str]) -> Iterator[tuple[int, int]]:
        start = size = 0
        for end, text in enumerate(inputs):
            size += (own := len(text.encode()))
            if end > start and (size > MOST_TOKENS or end - start >= self._most):
                yield start, end
                start, size = end, own
        yield start, len(inputs)

    def _ask(self, texts: Sequence[str], first: int) -> list[list[float]]:
        try:
            data = self._client.embeddings.create(model=self._model, input=list(texts)).data
        except openai.APIStatusError as error:
            if error.status_code not in (400, 413, 422):
                raise self._failure(error) from None
            if len(texts) == 1:
                raise BadInput(str(self._failure(error)), first) from None
            # Other services take fewer inputs at once. And if one input is at fault, halving finds it.
            half = len(texts) // 2
            vectors = self._ask(texts[:half], first) + self._ask(texts[half:], first + half)
            self._most = min(self._most, len(texts) - half)
            return vectors
        except (openai.OpenAIError, ValueError, TypeError, AttributeError) as error:
            raise self._failure(error) from None
        by_index = {entry.index: entry.embedding for entry in data}
        if len(data) != len(texts) or by_index.keys() != set(range(len(texts))):
            raise self._failure("its reply does not have one `index` for each input")
        return [by_index[i] for i in range(len(texts))]

    def _failure(self, cause: object) -> Unavailable:
        shown = str(cause).replace(self._client.api_key, "***") if len(self._client.api_key) > 4 else str(cause)
        return Unavailable(f"the embeddings service at {self._client.base_url.host} failed: {shown[:500]}")
