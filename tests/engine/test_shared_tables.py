"""Tables are loaded once, kept on disk if they are short, and right whichever way they are made."""

from unittest.mock import Mock

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference

import fusefft
from fusefft.engine import tables
from fusefft.jit import cache


@pytest.mark.parametrize("length", [96, 1009])
def test_a_transform_and_its_inverse_do_not_evict_each_other(length, device, counts, monkeypatch):
    x = random_array((3, length), "c8")
    fusefft.fft(x, device=device)
    monkeypatch.setattr(cache, "MOST_TABLE_BYTES", alone := cache.CALLS.table_bytes)
    for function in ("ifft", "fft", "ifft"):
        assert_close(getattr(fusefft, function)(x, device=device), reference(function, x))
    assert counts.traces == 2 and cache.CALLS.table_bytes == alone > 0


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_a_spectrum_from_our_own_transform_meets_the_gate(dtype, counts, monkeypatch):
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", "")
    monkeypatch.setattr(tables, "LONG_SPECTRUM", 8192)
    x = random_array((3, 4111), dtype)
    expected = reference("fft", x)
    monkeypatch.setattr(np.fft, "fft", None)
    assert_close(fusefft.fft(x), expected)
    assert counts.compiles == 2


@pytest.mark.parametrize(("most_bytes", "runs"), [(5, 1), (4, 2)])
def test_data_is_kept_with_its_tables_unless_they_are_large(
    most_bytes, runs, monkeypatch, tmp_path
):
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path))
    contents = [b"ab", b"", b"\n\0c"]
    packed = [tables.PackedTables(each.hex(), len(each), each.__bytes__) for each in contents]
    generate = Mock(return_value=({"tiles": [1, 2]}, packed))
    for _ in range(2):
        data, found = tables.fetch_with_tables(["key"], generate, most_bytes)
        assert data == {"tiles": [1, 2]} and [each.contents() for each in found] == contents
        assert [each[:2] for each in found] == [each[:2] for each in packed]
    assert generate.call_count == runs
