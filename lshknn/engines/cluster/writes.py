"""Bulk writes. A reply is a success even where items have failed, so each item's fate is followed to the end."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from lshknn.engines.cluster.client import Passing, TooLarge, failure
from lshknn.engines.cluster.layout import ABSENT, Record, Version, documents
from lshknn.engines.cluster.state import FRESH_SECONDS, State
from lshknn.errors import Error, NotFound, PartialWrite, Unauthorized, Unavailable
from lshknn.threads import in_parallel

BULK_BYTES, BULK_ITEMS = 4 << 20, 5000
SMALL_BULK_BYTES = 1 << 18  # below this, a request more costs more than working on two at once saves
IN_FLIGHT = 3  # so that the cluster indexes one bulk while the next is hashed
DONE, MISSING, CONFLICT = 200, 404, 409


class Action(NamedTuple):
    id: str
    lines: bytes


class Writer:
    """One call's writes to a collection, in as many bulks as they take."""

    def __init__(self, state: State, wait: bool) -> None:
        self._state, self._doing = state, f"writing to {state.name!r}"
        self._wait, self._refresh_is_owed = wait, False
        self._statuses: dict[str, int] = {}
        self._failures: dict[str, Error] = {}
        self._outage: Error | None = None  # once a whole bulk has failed, no other is sent

    def index(self, records: Sequence[Record], prepare: Callable[[Sequence[Record]], Sequence[Record]] = list) -> None:
        """Store records, each only if it is still at its version, if it has one."""

        def actions(part: slice) -> list[Action]:
            ready, finders = prepare(records[part]), self._state.finders()[1]
            with turns:  # bulks that were made side by side would all be ready last, while the cluster stood idle
                sources = documents(ready, finders, self._state.settings)
                return [
                    Action(r.id, _header(b"index", r.id, r.version) + b"\n" + s)
                    for r, s in zip(ready, sources, strict=True)
                ]

        turns = threading.Lock()
        sizes = [3 * record.vector.nbytes // 2 + 5 * len(record.json or b"") + 300 for record in records]
        self._run([record.id for record in records], sizes, actions)

    def delete(self, versions: dict[str, Version | None]) -> None:
        actions = [Action(id, _header(b"delete", id, version)) for id, version in versions.items()]
        self._run(list(versions), [0] * len(actions), lambda part: actions[part])

    def ended_with(self, status: int) -> list[str]:
        return [id for id, found in self._statuses.items() if found == status]

    def give_up(self, ids: Sequence[str], error: Error) -> None:
        self._failures |= dict.fromkeys(ids, error)

    def finish(self) -> None:
        """Make what was written searchable, and raise if anything was not written."""
        error = next(iter(self._failures.values()), None)
        written = any(status < 300 for status in self._statuses.values())
        if isinstance(error, NotFound) or (isinstance(error, Unauthorized) and not written):
            raise error
        if written and not self._wait:
            self._state.hidden_until = time.monotonic() + 2 * FRESH_SECONDS
        if self._refresh_is_owed and written and not self._outage:
            try:
                refresh(self._state)
            except Unavailable as unrefreshed:
                if not error:
                    raise Unavailable(f"all was written, but may not be searchable yet: {unrefreshed}") from None
        self._state.note_changes(len(self._statuses) * self._wait)
        if error:
            ids = list(self._failures)
            shown = ", ".join(f"{id!r:.60}" for id in ids[:5]) + ", ..." * (len(ids) > 5)
            others = "; the others were" if written else ""
            raise PartialWrite(f"{len(ids):,} of the items may not have been written ({shown}){others}: {error}", ids)

    def _run(self, ids: Sequence[str], sizes: list[int], actions: Callable[[slice], list[Action]]) -> None:
        parts = list(_bulks(sizes))
        self._refresh_is_owed |= self._wait and len(parts) > 1

        def run(part: slice) -> None:
            for id in ids[part]:
                self._statuses.pop(id, None)
            try:
                if self._outage:
                    raise self._outage
                self._send(actions(part))
            except Error as error:
                self._outage = error
                self.give_up([id for id in ids[part] if id not in self._statuses], error)

        in_parallel(run, parts, IN_FLIGHT)

    def _send(self, actions: list[Action]) -> None:
        client = self._state.client
        # Without `require_alias`, a write to a collection that has just been dropped would make a new index.
        target = f"/{self._state.index}/_bulk?require_alias=true&filter_path=items.*.status,items.*.error"
        target += "&refresh=true" * (self._wait and not self._refresh_is_owed)
        error: Error
        for timeout in client.tries():
            try:
                items = client.once(
                    self._doing, "POST", target, [lines for _, lines in actions], timeout, has="items"
                ).body["items"]
            except TooLarge as refusal:
                if len(actions) == 1:
                    self.give_up([actions[0].id], refusal)
                else:
                    self._send(actions[: len(actions) // 2])
                    self._send(actions[len(actions) // 2 :])
                return
            except Passing as passing:
                error = passing
                continue
            again = []
            for action, item in zip(actions, items, strict=True):
                (result,) = item.values()
                if "error" not in result or result["status"] == CONFLICT:
                    self._statuses[action.id] = result["status"]
                elif isinstance(problem := failure(self._doing, result["status"], result), Passing):
                    again.append(action)
                    error = problem
                else:
                    self.give_up([action.id], problem)
            if not (actions := again):
                return
        raise error


def refresh(state: State) -> None:
    state.hidden_until = 0.0
    state.client.call(f"refreshing {state.name!r}", "POST", f"/{state.index}/_refresh")


def _header(verb: bytes, id: str, version: Version | None) -> bytes:
    if version == ABSENT:
        verb, version = b"create", None
    condition = b',"if_seq_no":%d,"if_primary_term":%d' % version if version else b""
    return b'{"%b":{"_id":%b%b}}' % (verb, to_json(id), condition)


def _bulks(sizes: list[int]) -> Iterator[slice]:
    start, total, most = 0, 0, min(BULK_BYTES, max(SMALL_BULK_BYTES, sum(sizes) / IN_FLIGHT))
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= most or end - start == BULK_ITEMS or end == len(sizes):
            yield slice(start, end)
            start, total = end, 0
