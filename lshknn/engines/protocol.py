"""What an engine provides. Its arguments have been checked, and it raises lshknn's errors alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from lshknn.errors import Conflict, InvalidInput, NotFound
from lshknn.filters.conditions import Condition
from lshknn.hashing.base import Document, Effort, Hasher, Indices, Prices, Step
from lshknn.hashing.calibration import Calibration
from lshknn.metadata import Metadata
from lshknn.values import Explanation, Hits, Item, Job, Settings, Times
from lshknn.vectors import Floats, Numbers, Vectors


class WouldBlock(Exception):
    """A hurried call would have to wait or work for long. Nothing was changed: call again without hurry."""


def no_collection(name: str) -> NotFound:
    return NotFound(f"there is no collection named {name!r}")


def no_alias(name: str) -> NotFound:
    return NotFound(f"there is no alias named {name!r}")


def is_a_collection(name: str) -> Conflict:
    return Conflict(f"{name!r} is the name of a collection, so it cannot be an alias")


def check_unaliased(name: str, aliases: dict[str, str]) -> None:
    """Before a drop, which must never take away what live traffic uses."""
    if name in aliases:
        raise Conflict(f"{name!r} is an alias of {aliases[name]!r}: alias(name, None) or `alias --remove` removes it")
    if pointing := [repr(alias) for alias, collection in aliases.items() if collection == name]:
        raise Conflict(f"{name!r} is in use under the alias {', '.join(pointing)}: move or remove that first")


def no_item(id: str | None, name: str) -> NotFound:
    return NotFound(f"there is no item {id!r} in {name!r}")


class Ask(NamedTuple):
    """What a search wants for each of its queries."""

    k: int
    recall: float = 1.0  # 1 for exact search
    candidates: int | None = None  # rerank exactly this many
    nprobe: int | None = None  # probe exactly so many cells
    metadata: bool = False
    vectors: bool = False
    threads: int | None = None
    hurried: bool = False
    where: Condition | None = None
    unusual: bool = False  # the queries may be unlike any item
    paged: bool = False  # asking again must give the same hits
    explanation: Explanation | None = None  # to add each step to

    @property
    def needs_care(self) -> bool:
        return self.unusual or self.where is not None

    @property
    def kind(self) -> tuple[object, ...]:
        """All that its effort depends on."""
        return self.k, self.recall, self.candidates, self.nprobe, self.needs_care

    @property
    def steering_k(self) -> int:
        """How many hits the search steers by. Too few would say too little of where to stop."""
        return max(self.k, 10) if self.needs_care and not (self.candidates or self.nprobe) else self.k


class Found(NamedTuple):
    """The hits of all queries, nearest first. The flat members hold those of the first query, then the second, ..."""

    distances: NDArray[np.float64]  # queries × hits; fewer hits than asked for only if there are no more items
    ids: list[str]
    metadata: list[Metadata] | None = None
    vectors: Any = None  # as a user gets them


class Pairs(NamedTuple):
    """Some hits of some queries, in any order."""

    queries: Indices  # the position of each one's query
    distances: NDArray[np.float64]
    ids: list[str]


# Does one kind of search for one vector and filter, with as few Python steps as can be: as a search evicts the
# interpreter from the processor's caches, the general path's steps cost nearly as much as the kernel.
# It takes the vector as given, and returns None wherever anything is out of the ordinary: use `search` then.
Shortcut = Callable[[Any, Condition | None], Hits | None]


class Status(NamedTuple):
    items: int
    written: int  # rises by one for each vector stored; an engine may count an item once between two checks
    hasher: Hasher | None
    calibration: Calibration | None
    has_giants: bool = False  # some unchecked item is longer than the calibration's `giant`

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibration and self.calibration.holds(self.items, self.written)) and not self.has_giants

    @property
    def is_in_doubt(self) -> bool:
        return bool(self.calibration and self.calibration.is_in_doubt(self.items, self.written))

    def effort(self, ask: Ask) -> Effort | None:
        """What meets the target, or None if only exact search is known to."""
        if ask.nprobe and self.hasher:
            return self.hasher.probing(ask.nprobe)
        if ask.nprobe:
            raise InvalidInput('nprobe needs a model: call fit(family="ivf") or fit(family="ivfpq") first')
        if not (self.hasher and self.calibration and self.is_calibrated):
            return None
        effort = self.calibration.effort(ask.steering_k, ask.recall, ask.candidates)
        needs_care = ask.needs_care or (not ask.candidates and self.is_in_doubt)
        return self.hasher.careful(effort, ask.recall) if effort and needs_care else effort


class Sample(NamedTuple):
    keys: NDArray[Any]  # by which the engine knows the items; empty for vectors that are no items
    vectors: Vectors

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        return cls(np.empty(0, np.int32), vectors)

    def part(self, which: Any) -> "Sample":
        return Sample(self.keys[which] if len(self.keys) else self.keys, self.vectors[which])


class Claim(Document):
    """The record of a lease on a collection."""

    id: str
    expires: float  # as `time.time` counts
    job: Job

    @property
    def is_held(self) -> bool:
        return time.time() < self.expires


class View(Protocol):
    """A collection's items at one moment, under one hasher: what fitting and calibration work on."""

    @property
    def status(self) -> Status: ...

    @property
    def prices(self) -> Prices: ...

    def sample(self, size: int, new: bool = False) -> Sample:
        """Up to `size` items, at random: of all, or of those stored since the last check."""

    def lengths(self) -> Floats:
        """Of all the items' vectors."""

    def queries(self) -> Vectors | None:
        """The user's own, which are kept with the hasher."""

    def next_efforts(self, effort: Effort | None, recall: float, k: int) -> dict[str, Step]:
        """As `Hasher.next_efforts`, for the way that this engine searches."""

    def trial(self, items: Sample, k: int, effort: Effort | None) -> NDArray[np.float64]:
        """The distances that `search_near` gives for each of the items, at the given effort, or exactly.

        Places that hashing leaves empty stay infinite. Were exact search to fill them, less effort would look better.
        """

    def rehashed(self, hasher: Hasher, queries: Vectors | None) -> "View":
        """The items, now or as they were, under another hasher. Searches do not see it until it is published."""

    def publish(self, calibration: Calibration, overrules: bool) -> None:
        """Store the calibration, and switch the collection to this view's hasher if it came from `rehashed`.

        Unless it overrules, it does nothing if another fit has come between.
        """


class Table(Protocol):
    """One collection. A write is durable, and with `wait` it is seen by the next read of any process.

    It is all or nothing, or else raises PartialWrite.
    """

    name: str
    settings: Settings
    searches_at_once: int  # how many threads are worth giving to a handful of searches

    @property
    def index(self) -> str | None:
        """The name that a cluster knows it by."""

    def upsert(
        self, ids: Sequence[str], vectors: Vectors, metadata: Sequence[Metadata | None] | None, times: Times, wait: bool
    ) -> None:
        """The ids are distinct. Without times, an item is updated now, and keeps its time of creation."""

    def merge(self, ids: Sequence[str], vectors: Vectors, patches: Sequence[Metadata], wait: bool) -> None:
        """As `update`, but set the vectors too, and add the items not found.

        Of an id given twice, the last vector wins. One that stays the same does not count as written.
        """

    def update(self, ids: Sequence[str], patches: Sequence[Metadata], wait: bool) -> list[str]:
        """Apply merge patches in order. Return the ids not found."""

    def delete(self, ids: Sequence[str], wait: bool) -> list[str]:
        """The ids are distinct. Return those not found."""

    def delete_where(self, where: Condition, wait: bool) -> int:
        """Return how many were deleted."""

    def count(self, where: Condition | None) -> int: ...

    def get(self, ids: Sequence[str]) -> list[Item]: ...

    def scan(self, after: str | None, limit: int, where: Condition | None) -> list[Item]:
        """Items in order of id."""

    def vectors(self, where: Condition | None) -> Iterator[tuple[list[str], Vectors]]:
        """The ids and vectors of all items at one moment, some at a time, in any order."""

    def some_ids(self, size: int) -> list[str]:
        """Up to so many, at random."""

    def search(self, queries: Vectors, ask: Ask) -> Found: ...

    def search_near(self, id: str, ask: Ask) -> Found | None:
        """Search with an item's vector, as if that item were not there. None if it is not."""

    def is_exact(self, ask: Ask) -> bool:
        """Whether a search would compare with every item."""

    def within(self, queries: Vectors, radius: float, ask: Ask) -> Iterator[Pairs]:
        """Every item in range, exactly."""

    def matching(self, query: Numbers, words: Sequence[str], radius: float, ask: Ask) -> Found:
        """The k items in range that best match any of the words, in order of BM25, then distance, then id."""

    def shortcut(self, ask: Ask) -> Shortcut:
        """For an ask with no `vectors`. If that has a filter, the shortcut takes any; if not, it takes None."""

    def request(self, query: Numbers, ask: Ask) -> dict[str, Any]:
        """The search as the body of a request to a cluster."""

    def view(self) -> View: ...

    def claim(self) -> Claim | None: ...

    def swap_claim(self, old: Claim | None, new: Claim | None) -> bool:
        """In one step for all processes. False if the claim is not `old`."""

    def is_untidy(self) -> bool: ...

    def tidy(self, is_at_leisure: bool) -> None:
        """Finish or undo what a fit that was cut off has left. At leisure, give back the room of dead items."""


class Engine(Protocol):
    """A store of collections."""

    def create(self, name: str, settings: Settings) -> bool:
        """False if a collection or an alias has the name."""

    def open(self, name: str, hurried: bool = False) -> Table:
        """By its name or an alias."""

    def tables(self) -> list[Table]:
        """Those that are open."""

    def aliases(self) -> dict[str, str]: ...

    def alias(self, name: str, collection: str | None) -> None:
        """Make or move an alias, or remove it. Once this returns, `open` follows it in every process."""

    def revalidate(self, name: str) -> float:
        """Let go of a table that the name no longer stands for. Return the `time.monotonic` of the last such case."""

    def names(self) -> list[str]: ...

    def drop(self, name: str) -> None: ...

    def warm_up(self) -> None:
        """Do now what would make first searches slow."""

    def close(self) -> None: ...
