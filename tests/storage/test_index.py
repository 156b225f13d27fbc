import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from outhaul.storage import index
from outhaul.storage.errors import DestinationError
from outhaul.storage.results import IndexRow
from tests.storage.machine import only_local, without_s3


def row(job, state="succeeded", /, **params):
    return IndexRow(job, params, state, job)


def everything(job):
    return True


def nothing(job):
    return False


def table(place):
    return list(csv.reader(io.StringIO(place.get("index.csv").decode(), newline="")))


def test_merging_keeps_the_rows_of_other_jobs_and_replacing_does_not(store, place, monkeypatch):
    monkeypatch.setattr(index, "_BATCH", 2)
    store.write_index([row("a", x="1"), row("b", "failed", x="2"), row("c", x="=3")], everything)
    store.write_index(iter([row("b", x="2"), row("d"), row("e", y="5", x="4")]), everything)
    assert table(place) == [
        ["id", "x", "y", "state", "folder"],
        ["a", "1", "", "succeeded", "a"],
        ["c", "'=3", "", "succeeded", "c"],
        ["b", "2", "", "succeeded", "b"],
        ["d", "", "", "succeeded", "d"],
        ["e", "4", "5", "succeeded", "e"],
    ]
    store.write_index([row("d")], nothing)
    assert table(place) == [["id", "state", "folder"], ["d", "succeeded", "d"]]


@only_local
def test_a_column_goes_with_the_last_row_that_has_it(store, place):
    store.write_index([row("a", x="1"), row("b", y="2")], nothing)
    store.write_index([row("c", z="3")], "b".__eq__)
    assert table(place)[:2] == [["id", "y", "z", "state", "folder"], ["b", "2", "", "succeeded", "b"]]


@only_local
def test_formulas_are_disarmed_and_everything_else_stays_as_typed(store, place):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t1", "\r=1", " =1", "-", "-1\n+A1"]
    plain = ["-1", "-0.5", "-1e-3", "+7", "007", "", "a=b", 'say "x", y\nz', "é"]
    store.write_index([row("job", x=value) for value in formulas + plain], nothing)
    assert [line[1] for line in table(place)[1:]] == [f"'{value}" for value in formulas] + plain


@only_local
def test_a_parameter_may_have_the_name_of_a_column(store, place):
    for job in "ab":
        store.write_index([row(job, **{"id": "1", "param.id": "2", "state": "TX"})], everything)
    assert table(place)[0] == ["id", "param.id", "param.param.id", "param.state", "state", "folder"]
    assert table(place)[1:] == [[job, "1", "2", "TX", "succeeded", job] for job in "ab"]


@without_s3
def test_a_write_that_fails_leaves_the_old_index(store, place):
    def rows():
        yield row("b")
        raise OSError("interrupted")

    store.write_index([row("a")], nothing)
    with pytest.raises(DestinationError):
        store.write_index(rows(), nothing)
    assert table(place)[1:] == [["a", "succeeded", "a"]]
    assert place.names(".outhaul/staging") == set()


@only_local
def test_a_file_of_the_user_with_that_name_is_set_aside(store, place):
    place.put("index.csv", b"my,own\n")
    store.write_index([row("a")], nothing)
    [name] = place.names(".outhaul/displaced")
    assert place.get(f".outhaul/displaced/{name}") == b"my,own\n"


@only_local
def test_runs_that_merge_at_once_lose_no_rows(open_store, place):
    stores = {name: open_store(name) for name in "abcd"}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: stores[name].write_index([row(name)], everything), stores))
    assert sorted(line[0] for line in table(place)[1:]) == list(stores)
