"""The search for changes, on any pattern of releases."""

import itertools
import math
import operator

from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from leakmatrix.investigate.history.search import MOST_FAILURES_IN_A_ROW, Search

BROKEN = None


def explore(truth, every=False):
    releases, tried = list(truth), {}
    while wanted := (search := Search(releases, tried, lambda a, b: a[1] != b[1], every)).next_releases():
        assert len(set(wanted)) == len(wanted)
        assert not set(wanted) & set(tried)
        tried |= {name: None if truth[name] is BROKEN else (name, truth[name]) for name in wanted}
    return set(tried), [(older[0], newer[0]) for older, newer in search.boundaries()]


def releases_of(lines):
    return {
        Version(f"1.{minor}.{patch}"): state
        for minor, line in enumerate(lines)
        for patch, state in enumerate(line)
    }


def changes_in(truth):
    working = [name for name in truth if truth[name] is not BROKEN]
    return [(older, newer) for older, newer in itertools.pairwise(working) if truth[older] != truth[newer]]


def lines_of(states):
    return st.lists(st.lists(states, min_size=1, max_size=25), min_size=1, max_size=8)


ANY_LINES = lines_of(st.sampled_from([0, 0, 1, 2, BROKEN]))


@given(st.integers(1, 300), st.integers(1, 300))
def test_one_change_among_patches_takes_few_environments(before, after):
    truth = releases_of([[0] * before + [1] * after])
    tried, found = explore(truth)
    assert found == changes_in(truth)
    assert len(tried) <= math.log2(before + after) + 3


@given(lines_of(st.booleans()))
def test_every_change_is_found_if_no_state_returns(steps):
    states = itertools.accumulate(itertools.chain(*steps), operator.add, initial=0)
    truth = releases_of([[next(states) for _ in line] for line in steps])
    assert explore(truth)[1] == changes_in(truth)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9), st.integers(0, 9)), min_size=1, max_size=12))
def test_a_leak_that_returns_is_found_if_no_line_changes_twice(lines):
    truth = releases_of([[first] * length + [not first] * rest for first, length, rest in lines])
    assert explore(truth)[1] == changes_in(truth)


@given(ANY_LINES)
def test_only_real_changes_are_reported_and_each_is_narrowed(lines):
    truth = releases_of(lines)
    tried, found = explore(truth)
    for older, newer in found:
        between = [name for name in truth if older < name < newer]
        assert truth[older] != truth[newer]
        assert all(truth[name] is BROKEN for name in tried.intersection(between))
        assert tried.issuperset(between) or len(tried.intersection(between)) >= MOST_FAILURES_IN_A_ROW
        assert tried.issuperset(between[:1] + between[-1:])


@given(ANY_LINES)
def test_every_measures_all(lines):
    truth = releases_of(lines)
    assert explore(truth, every=True) == (set(truth), changes_in(truth))


@given(st.integers(0, 40), st.integers(1, 40), st.integers(1, 40))
def test_a_change_is_found_beyond_releases_that_are_too_old_for_the_script(broken, before, after):
    truth = releases_of([[BROKEN] * broken + [0] * before + [1] * after])
    assert explore(truth)[1] == changes_in(truth)


def test_a_script_that_fails_everywhere_is_given_up():
    assert len(explore(releases_of([[BROKEN] * 10] * 20))[0]) == MOST_FAILURES_IN_A_ROW
