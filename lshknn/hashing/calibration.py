"""The measured ladder from a recall target to the search effort that meets it."""

import bisect
import math
from datetime import datetime

from pydantic import Field

from lshknn.hashing.base import Document, Effort


class Rung(Document):
    recall: float = Field(le=1, description="A lower confidence bound of the recall measured at this effort.")
    reach: float = Field(ge=0)
    margin: float = Field(ge=0)


class Ladder(Document):
    k: int = Field(ge=1)
    rungs: list[Rung] = Field(min_length=1, description="In rising order of recall and effort.")

    def effort(self, recall: float) -> Effort | None:
        above = bisect.bisect_left([rung.recall for rung in self.rungs], recall)
        if above == len(self.rungs):
            return None
        low, high = self.rungs[max(above - 1, 0)], self.rungs[above]
        if recall - low.recall > 0.01:  # recall may rise in one jump anywhere between the two: risk no more than this
            low = high
        # Each step in effort removes about the same share of the remaining misses.
        misses = [math.log(1.0001 - value) for value in (recall, low.recall, high.recall)]
        return _between(Effort(low.reach, low.margin), Effort(high.reach, high.margin), *misses)


class Mark(Document):
    """A moment in a collection's life."""

    count: int = Field(ge=0, description="How many items it held.")
    written: int = Field(ge=0, description="How many had been written to it, in all.")


class Fitness(Document):
    """How well hash functions suit a sample of vectors."""

    pairs: int = Field(ge=1)
    collisions: int = Field(ge=0, description="The tokens that those pairs of vectors share.")
    log_error: float = Field(description="The mean logarithm of the squared distance from a centroid.")


class Recipe(Document):
    """How the hash functions came about, which says when and how to fit them again."""

    given: dict[str, int | float] = Field(description="The parameters that the user chose.")
    planned: int = Field(ge=0, description="How many items they were fitted for.")
    stored: int = Field(ge=0, description="How many there were then.")
    baseline: Fitness | None = None
    asked: datetime | None = Field(default=None, description="When, if a user asked for them.")


class Calibration(Document):
    count: int = Field(ge=1, description="How many items the collection held when it was measured.")
    written: int = Field(ge=0, description="How many had been written to it by then, in all.")
    ladders: list[Ladder] = Field(description="In rising order of k.")
    queries: int = Field(ge=0, description="How many of the user's own queries it was measured with, beside items.")
    checked: Mark = Field(description="When it was last seen to hold.")
    giant: float | None = Field(description="Under `dot`: one new item that is longer may be a hit of most queries.")
    drift: float = Field(
        ge=0, description="By what share the hash functions then suited the items worse than at first."
    )
    recipe: Recipe

    def effort(self, k: int, recall: float, candidates: int | None = None) -> Effort | None:
        """None where no measured effort is known to suffice: only exact search then keeps the promise.

        A search for so many `candidates` promises no recall, and takes the nearest thing that was measured.
        """
        if candidates and self.ladders:
            ladder = next((ladder for ladder in self.ladders if ladder.k >= candidates), self.ladders[-1])
            return ladder.effort(min(recall, ladder.rungs[-1].recall))
        above = bisect.bisect_left([ladder.k for ladder in self.ladders], k)
        if above == len(self.ladders):
            return None
        high = self.ladders[above]
        low = high if high.k == k else self.ladders[max(above - 1, 0)]
        low_effort, high_effort = low.effort(recall), high.effort(recall)
        if low_effort is None or high_effort is None:
            return None
        return _between(low_effort, high_effort, math.log(k), math.log(low.k), math.log(high.k))

    def holds(self, count: int, written: int) -> bool:
        """False once the collection is too unlike the one measured. Normally it is measured again well before."""
        return self.turnover(count, written) < 2

    def unchecked(self, count: int, written: int) -> int:
        """How many items have come or gone since it was last seen to hold."""
        return written - self.checked.written + max(0, self.checked.count - count)

    def is_in_doubt(self, count: int, written: int) -> bool:
        """Enough items to move the average may be of a new kind. Normally it is checked before."""
        return self.unchecked(count, written) > max(16, 0.05 * count)

    def turnover(self, count: int, written: int) -> float:
        """How far the collection has moved on since: 1 when as many items again were written, or half deleted."""
        return max((written - self.written) / self.count, self.count / max(count, 1) - 1)


def _between(low: Effort, high: Effort, at: float, start: float, end: float) -> Effort:
    share = (at - start) / (end - start) if end != start else 1.0
    return Effort(*(a + share * (b - a) for a, b in zip(low, high, strict=True)))
