"""What this process knows of one collection. It may be a second old, which can slow a search but never falsify it."""

import time
from typing import NamedTuple

from lshknn.engines.cluster import bodies
from lshknn.engines.cluster.catalogue import Catalogue, Entry, Versioned
from lshknn.engines.cluster.client import Client, Json
from lshknn.engines.cluster.finders import MAX_WINDOW, Finder, finder_for
from lshknn.engines.protocol import Ask, Status, no_collection
from lshknn.errors import Unavailable
from lshknn.hashing.base import Effort
from lshknn.hashing.probing import MAX_PROBES

FRESH_SECONDS = 1.0


class Plan(NamedTuple):
    """How to search by hashing."""

    finder: Finder
    effort: Effort
    window: int


class Survey(NamedTuple):
    """A collection at one moment."""

    entry: Entry
    finder: Finder | None
    status: Status
    strays: int
    plans: dict[object, Plan | None]  # those worked out so far

    def plan(self, ask: Ask) -> Plan | None:
        """What meets the target, or None if only exact search is known to."""
        if (kind := ask.kind) not in self.plans:
            self.plans[kind] = self._plan(ask)
        return self.plans[kind]

    def _plan(self, ask: Ask) -> Plan | None:
        if not ((effort := self.status.effort(ask)) and self.finder):
            return None
        window = ask.candidates or max(ask.steering_k, self.finder.window(effort, ask.steering_k))
        if window > MAX_WINDOW or self.finder.probes(effort) > MAX_PROBES:
            return None
        if effort.stretch:  # a first try that suffices where the filter leaves much of the query's surroundings
            effort = effort._replace(reach=effort.reach * effort.stretch**0.5)
            window = ask.candidates or min(MAX_WINDOW, 2 * window)
        return Plan(self.finder, effort, window)


class State:
    def __init__(self, client: Client, catalogue: Catalogue, entry: Entry) -> None:
        self.client, self.catalogue = client, catalogue
        self.name, self.index, self.settings = entry.name, entry.index, entry.settings
        self._finders: dict[int, Finder] = {}
        self._survey: tuple[float, Survey] | None = None
        self._changed = 0  # items, by this process since that survey
        self.hidden_until = 0.0  # some of this process's writes may not be searchable before this `time.monotonic`

    def entry(self) -> Versioned[Entry]:
        found = self.catalogue.collection(self.name)
        if not found or found.entry.index != self.index:
            raise no_collection(self.name)
        return found

    def finders(self) -> tuple[Entry, list[Finder]]:
        """The entry as it is now, and the finders of its live and coming generations."""
        for _ in self.client.tries():
            entry = self.entry().entry
            finders = [self._finder(entry, generation) for generation in (entry.live, entry.coming) if generation]
            if all(finders):
                self._finders = {finder.generation: finder for finder in finders if finder}
                return entry, [finder for finder in finders if finder]
        raise Unavailable(f"the model of {self.name!r} is missing from the catalogue")

    def survey(self) -> Survey:
        start, (entry, finders) = time.monotonic(), self.finders()
        finder, calibration = finders[0] if entry.live else None, entry.calibration
        queries: list[Json] = [{"match_all": {}}]
        if calibration:
            queries += [unchecked := {"range": {"stored": {"gt": entry.measured}}}]
            queries += [{"bool": {"should": bodies.strays(entry.live)}}]
            if calibration.giant is not None:
                queries += [{"bool": {"filter": [unchecked, {"range": {"length": {"gt": calibration.giant}}}]}}]
        self._changed = 0
        count, newer, strays, giants = [*self.count(queries), 0, 0, 0][:4]
        written = calibration.checked.written + newer if calibration else count
        status = Status(count, written, finder.hasher if finder else None, calibration, giants > 0)
        survey = Survey(entry, finder, status, strays, {})
        self._survey = start, survey
        return survey

    def recent_survey(self) -> Survey:
        if not (known := self._survey):
            return self.survey()
        if time.monotonic() > known[0] + FRESH_SECONDS:
            self._survey = time.monotonic(), known[1]  # so that other threads go on meanwhile
            return self.survey()
        return known[1]

    def note_changes(self, count: int) -> None:
        """After enough to change how hard a search must try, the next does not wait out the second."""
        self._changed += count
        if (known := self._survey) and self._changed > max(16, known[1].status.items / 100):
            self._survey = 0.0, known[1]

    def survey_newer_than(self, old: Survey) -> Survey:
        return known[1] if (known := self._survey) and known[1] is not old else self.survey()

    def count(self, queries: list[Json]) -> list[int]:
        counts = [{"size": 0, "track_total_hits": True, "query": query} for query in queries]
        return [hits["total"]["value"] for hits in self.client.search(f"counting {self.name!r}", self.index, counts)]

    def _finder(self, entry: Entry, generation: int) -> Finder | None:
        if finder := self._finders.get(generation):
            return finder
        stored = self.catalogue.generation(entry, generation)
        return finder_for(stored.hasher, generation) if stored else None
