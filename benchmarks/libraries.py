"""lshknn beside its peers in one process, on one thread."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.curves import LEVEL, K, front, speed_at, timed

TARGETS = (0.8, 0.87, 0.9, 0.92, 0.935, 0.95, 0.965, 0.98, 0.986, 0.99, 0.993)
ROUNDS = 4
TURN, SLOW = 0.1, 1.5  # seconds for all the queries: a search is repeated for the one, and a sweep ends at the other


class Case(NamedTuple):
    mode: str  # a field of peers.Search
    k: int
    level: float


HEADLINE = Case("batch", K, LEVEL)
CASES = HEADLINE, Case("singly", K, LEVEL), Case("batch", K, 0.9), Case("batch", K, 0.99), Case("batch", 100, LEVEL)


class Lshknn:
    def __init__(self, data, shop):
        self.build, self.queries, self._shop = {}, data.queries, shop

    def series(self, k):
        def search(target, shop=self._shop):
            return peers.Search(
                lambda queries: shop.search_batch(queries, k, recall=target, threads=1).ids,
                lambda queries: [shop.search(query, k, recall=target, include=[]).ids for query in queries],
            )

        yield map(search, TARGETS)


@dataclass
class Point:
    search: peers.Search
    recall: float
    seconds: dict[str, float]  # the least so far, by mode


class Sweep:
    """The efforts of one index for one k."""

    def __init__(self, index, data, k):
        self.index, self.points = index, []
        top = max(case.level for case in CASES if case.k == k)
        for series in index.series(k):
            recalls = []
            for search in series:
                found, seconds = timed(lambda search=search: search.batch(index.queries))
                self.points.append(point := Point(search, data.recall(found, k), {"batch": seconds}))
                if seconds < TURN:
                    self._time(point, "batch", seconds)
                recalls.append(point.recall)
                is_beaten = any(p.recall >= top and p.seconds["batch"] < seconds for p in self.points)
                is_stuck = len(recalls) > 3 and recalls[-1] - recalls[-3] < 0.001
                if point.recall >= top or is_beaten or is_stuck or seconds > SLOW:
                    break

    def curve(self, mode="batch"):
        return [(p.recall, len(self.index.queries) / p.seconds[mode]) for p in self.points if mode in p.seconds]

    def rank(self, case):
        """An index that reaches the level beats any that does not."""
        curve = self.curve(case.mode) or self.curve()
        return max(curve)[0] >= case.level, speed_at(curve, case.level)

    def retime(self, case, is_first):
        """The two best efforts either side of the level."""
        recalls = [recall for recall, _ in front(self.curve())]
        around = [r for r in recalls if r < case.level][-1:] + [r for r in recalls if r >= case.level][:1]
        for recall in around:
            point = min((p for p in self.points if p.recall == recall), key=lambda p: p.seconds["batch"])
            if is_first or point.seconds["batch"] < 3 * TURN:
                self._time(point, case.mode, TURN)

    def _time(self, point, mode, least):
        while least > 0:
            seconds = timed(lambda: getattr(point.search, mode)(self.index.queries))[1]
            point.seconds[mode], least = min(point.seconds.get(mode, math.inf), seconds), least - seconds


class Result(NamedTuple):
    """Of a system's best index for a case."""

    speed: float
    reached: bool
    build: dict
    curve: list


def compare(data, shop, names, cache):
    """By case and then by system. All take turns, round after round, and each effort keeps its best time."""
    systems = {"lshknn": [Lshknn(data, shop)]}
    systems |= {name: [peers.cached(name, data, build, cache) for build in peers.PEERS[name].builds] for name in names}
    with threadpool_limits(1):
        sweeps = {
            k: {name: [Sweep(index, data, k) for index in indexes] for name, indexes in systems.items()}
            for k in {case.k for case in CASES}
        }
        contenders = {case: {name: _contenders(all_, case) for name, all_ in sweeps[case.k].items()} for case in CASES}
        for number in range(ROUNDS):
            for case, by_name in contenders.items():
                for sweep in (sweep for some in by_name.values() for sweep in some):
                    sweep.retime(case, is_first=not number)
    return {case: {name: _best(some, case) for name, some in by.items()} for case, by in contenders.items()}


def _contenders(sweeps, case):
    """Those that more exact timing could show to be the best."""
    reached, speed = max(sweep.rank(case) for sweep in sweeps)
    return [sweep for sweep in sweeps if sweep.rank(case) >= (reached, 0.75 * speed)]


def _best(sweeps, case):
    best = max(sweeps, key=lambda sweep: sweep.rank(case))
    reached, speed = best.rank(case)
    return Result(speed, reached, best.index.build, best.curve(case.mode))


def fastest_peer(results):
    """Of one case: its name. One that never reached the level counts only if none did."""
    names = (name for name in results if name != "lshknn")
    return max(names, key=lambda name: (results[name].reached, results[name].speed))
