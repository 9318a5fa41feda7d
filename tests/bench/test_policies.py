from functools import cache, lru_cache

from hypothesis import given
from hypothesis import strategies as st

from bench.policies import belady, lru

requests = st.lists(st.integers(0, 6), max_size=30)


def test_the_textbook_reference_string():
    pages = [7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1]
    assert lru(pages, 3).count(False) == 12
    assert belady(pages, 3).count(False) == 9


@given(requests, st.integers(0, 5))
def test_lru_agrees_with_the_standard_library(keys, capacity):
    cached = lru_cache(capacity)(str)
    for key in keys:
        cached(key)
    assert sum(lru(keys, capacity)) == cached.cache_info().hits


def test_lru_by_size_evicts_until_it_fits_and_passes_over_what_cannot():
    size = {"a": 2, "b": 2, "c": 4, "z": 9}.get
    assert lru("abzabca", 5, size) == [False, False, False, True, True, False, False]


@given(requests, st.integers(1, 4))
def test_belady_equals_the_best_of_all_choices(keys, capacity):
    @cache
    def best(at, held):
        if at == len(keys):
            return 0
        if keys[at] in held or len(held) < capacity:
            return (keys[at] in held) + best(at + 1, held | {keys[at]})
        return max(best(at + 1, held - {victim} | {keys[at]}) for victim in held)

    assert sum(belady(keys, capacity)) == best(0, frozenset())
