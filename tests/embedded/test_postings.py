import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lshknn.engines.embedded.postings import Postings


def contents(postings):
    return [
        [postings.blocks[start + i // 16, :, i % 16].tolist() for i in range(size)]
        for start, size in zip(postings.starts, postings.sizes, strict=True)
    ]


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=60), max_size=12))
def test_each_version_keeps_its_entries_whatever_is_added_later(batches):
    postings, expected, versions, count = Postings.empty(4, 2), [[], [], [], []], [], 0
    for lists in batches:
        entries = [[row, row * 7 % 100] for row in range(count, count + len(lists))]
        count += len(lists)
        postings = postings.added([(np.array(lists)[p], np.array(entries, np.uint32)[p]) for p in np.s_[:9, 9:]])
        expected = [
            old + [e for e, to in zip(entries, lists, strict=True) if to == i] for i, old in enumerate(expected)
        ]
        versions.append((postings, expected))
    for version, held in versions:
        assert contents(version) == held
        assert version.peaks.tolist() == [max((word for _, word in entries), default=0) for entries in held]
    odd_rows_halved = np.where(np.arange(count) % 2, np.arange(count) // 2, -1)
    assert contents(postings.renumbered(odd_rows_halved)) == [
        [[r // 2, w] for r, w in old if r % 2] for old in expected
    ]


def test_words_that_are_kept_bytewise_are_interleaved_so_and_survive_renumbering():
    entries = np.random.default_rng(0).integers(1 << 32, size=(16, 5), dtype=np.uint32)
    entries[:, 0] = range(16)
    postings = Postings.empty(1, 5, bytewise=(2, 3)).added([(np.zeros(16, int), entries)]).renumbered(np.arange(16))
    assert postings.blocks[0, [0, 1, 4]].T.tolist() == entries[:, [0, 1, 4]].tolist()
    assert postings.blocks[0, 2:4].tobytes() == entries[:, 2:4].view(np.uint8).T.tobytes()
