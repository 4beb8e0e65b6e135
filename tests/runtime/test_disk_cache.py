"""The kernel cache never gives a wrong binary, never fails a compile, and stays bounded."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary

OLD, NEW = Binary(b"old code", 40, 16), Binary(b"new code")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path))
    return tmp_path


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_hit_keeps_the_code_and_the_report():
    disk_cache.fetch(["a", "b"], lambda: OLD)
    assert disk_cache.fetch(["a", "b"], lambda: NEW) == OLD


@pytest.mark.parametrize("other", [["ab"], ["b", "a"], ["a", "b", ""], ["ab", ""]])
def test_keys_that_join_to_one_text_differ(other):
    disk_cache.fetch(["a", "b"], lambda: OLD)
    assert disk_cache.fetch(other, lambda: NEW) == NEW


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    disk_cache.fetch(["a"], lambda: OLD)
    (entry,) = files(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert disk_cache.fetch(["a"], lambda: NEW) == NEW
    assert disk_cache.fetch(["a"], lambda: OLD) == NEW


def test_an_entry_under_the_wrong_name_is_a_miss(folder):
    disk_cache.fetch(["a"], lambda: OLD)
    disk_cache.fetch(["b"], lambda: OLD)
    first, second = files(folder)
    swapped = second.read_bytes(), first.read_bytes()
    first.write_bytes(swapped[0])
    second.write_bytes(swapped[1])
    assert disk_cache.fetch(["a"], lambda: NEW) == NEW


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="files have no owner here")
def test_another_users_entry_is_a_miss(monkeypatch):
    disk_cache.fetch(["a"], lambda: OLD)
    monkeypatch.setattr(os, "geteuid", lambda stranger=os.geteuid() + 1: stranger)  # noqa: B008
    assert disk_cache.fetch(["a"], lambda: NEW) == NEW


@pytest.mark.parametrize("place", ["", "a file"])
def test_without_a_usable_folder_everything_is_a_miss(folder, monkeypatch, place):
    (folder / "a file").touch()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", place)
    assert disk_cache.fetch(["a"], lambda: OLD) == OLD
    assert disk_cache.fetch(["a"], lambda: NEW) == NEW
    assert files(folder) == [folder / "a file"]


def test_racing_writers_leave_one_whole_entry(folder):
    large = Binary(bytes(range(256)) * 4096)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: disk_cache.fetch(["a"], lambda: large), range(32)))
    assert results == [large] * 32
    assert len(files(folder)) == 1


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "BUCKETS", 1)
    monkeypatch.setattr(disk_cache, "BUCKET_BYTES", 4 * 4096)
    for number in range(20):
        for path in files(folder):  # the clock may be too coarse to order them
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert disk_cache.fetch(["busy"], lambda number=number: NEW if number else OLD) == OLD
        disk_cache.fetch([str(number)], lambda: OLD)
    assert len(files(folder)) == 4
    assert disk_cache.fetch(["0"], lambda: NEW) == NEW


def test_an_entry_too_large_for_its_bucket_evicts_nothing(monkeypatch):
    monkeypatch.setattr(disk_cache, "BUCKETS", 1)
    monkeypatch.setattr(disk_cache, "BUCKET_BYTES", 4 * 4096)
    disk_cache.fetch(["a"], lambda: OLD)
    assert len(disk_cache.fetch(["b"], lambda: Binary(bytes(5 * 4096))).code) == 5 * 4096
    assert disk_cache.fetch(["a"], lambda: NEW) == OLD
