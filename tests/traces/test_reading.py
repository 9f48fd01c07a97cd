import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import BridgeError
from bridge.traces import read_trace
from bridge.traces import trace as trace_module

ROWS = [
    {"obs/é": [1, 0.5], "action/a": 3, "reset": True, "agent": 7},
    {"obs/é": [2, 1.5], "action/a": 0, "reset": False, "agent": 8},
]
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
COLUMNS = {
    "obs/é": np.array([[1, 0.5], [2, 1.5]]),
    "action/a": np.array([3, 0]),
    "reset": np.array([True, False]),
    "agent": np.array([7, 8]),
}


def archive(**columns):
    buffer = io.BytesIO()
    np.savez(buffer, **columns)
    return buffer.getvalue()


def archive_claiming(shape):
    header, buffer = io.BytesIO(), io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("obs/x.npy", header.getvalue())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.dat"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path)

    return read


SAVED = {
    "plain": TEXT,
    "archive": archive(**COLUMNS, reward=np.zeros(9)),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 with no mark": TEXT.encode("utf-16-be"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "blank lines": "\n" + TEXT.replace("\n", "\n \n"),
    "no last newline": TEXT.strip(),
    "commas": TEXT.replace("\n", ",\n"),
    "one array": json.dumps(ROWS, indent=2),
    "indented and sorted": "\n".join(json.dumps(r, indent="\t", sort_keys=True) for r in ROWS),
    "whole floats": TEXT.replace("3", "3.0").replace("7", "7.0").replace("true", "1.0"),
    "upper-case keywords": TEXT.replace("obs/", "OBS/").replace("reset", "Reset"),
    "other fields": TEXT.replace("{", '{"info": {"lap": "x"}, "state": [], '),
    "reset only where true": TEXT.replace('"reset": false, ', ""),
    "escaped slashes": TEXT.replace("/", "\\/"),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_read_the_same(read, form):
    np.testing.assert_equal(read(SAVED[form]).columns, COLUMNS)


def test_the_source_may_stand_on_a_line_of_its_own(read):
    assert read('{"source": "Trainer"}\n' + TEXT).source == "trainer"


def test_a_column_that_starts_with_whole_numbers_keeps_later_fractions(read):
    trace = read('{"obs/x": 1, "action/a": 0}\n{"obs/x": 1.5, "action/a": 0}')
    assert trace.observations["x"].tolist() == [1, 1.5]


REFUSED = {
    "no bytes": (b"", "empty"),
    "only blank lines": ("\r\n\r\n", "empty"),
    "no rows": (archive(**{k: v[:0] for k, v in COLUMNS.items()}), "empty"),
    "cut text": (TEXT[:-9], "line 2: .* truncated"),
    "cut array": (json.dumps(ROWS)[:-1], "truncated"),
    "cut archive": (archive(**COLUMNS)[:-40], "truncated or damaged"),
    "cut column": (archive(**{**COLUMNS, "reset": [True]}), "'reset': expected 2 rows.* got 1"),
    "header without data": (archive_claiming((9, 9)), "truncated or damaged"),
    "huge header": (archive_claiming((9, 2**40)), "at most 1,073,741,824 bytes"),
    "endless empty rows": (archive_claiming((2**40, 0)), "at most 10,000,000 steps"),
    "pickle": (archive(**{**COLUMNS, "obs/x": [{}, {}]}), "pickled objects"),
    "negative rows": (
        b"\x93NUMPY\x01\x00\x76\x00"
        + b"{'shape': (-99,), 'fortran_order': False, 'descr': [('obs/x', '<f8')]}".ljust(118),
        "another kind of binary",
    ),
    "lone array": (b"\x93NUMPY\x01\x00", "another kind of binary"),
    "lfs": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "csv": ("obs/x,action/a\n1,2\n", "line 1: expected a JSON object"),
    "other keys": (archive(states=[1], moves=[1]), "'obs/NAME', got only 'states', 'moves'"),
    "no actions": ('{"obs/x": 1}', "'action/NAME'"),
    "key lost": (TEXT.replace('"action/a": 0, ', ""), "line 2: .*'action/a'"),
    "key twice": (TEXT.replace('"agent": 8', '"reset": true'), "line 2: .* twice"),
    "ragged": (TEXT.replace("[2, 1.5]", "[2]"), r"line 2: .*shape \[2\].* got \[1\]"),
    "vector as text": (TEXT.replace("[2, 1.5]", '"(2, 1.5)"'), "line 2: .*array of numbers"),
    "null": (TEXT.replace("1.5", "null"), "line 2: .*NaN"),
    "deep": ('{"obs/x": ' + "[" * 200_000, "nesting|truncated"),
    "reset of 2": (TEXT.replace("false", "2"), "'reset': .* got 2 at step 1"),
    "reset per agent": (archive(**{**COLUMNS, "reset": np.eye(2)}), "one value a step"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_broken_file_is_refused_by_name(read, fault):
    content, message = REFUSED[fault]
    with pytest.raises(BridgeError, match=rf"trace\.dat.*(?:{message})"):
        read(content)


def test_an_archive_that_unpacks_past_the_limit_is_refused_unopened(read, monkeypatch):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **{"obs/x": np.zeros((2, 10**6)), "action/a": np.zeros(2)})
    monkeypatch.setattr(trace_module, "MAX_TRACE_BYTES", 10**6)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(BridgeError) as refusal:
        read(buffer.getvalue())
    assert refusal.value.code == "too_large"


@given(st.sampled_from(["plain", "archive"]), st.integers(0, 10**6), st.integers(0, 255))
def test_one_changed_byte_gives_a_trace_or_a_refusal(read, form, place, byte):
    content = bytearray(TEXT.encode() if form == "plain" else SAVED[form])
    content[place % len(content)] = byte
    try:
        outcome = len(read(bytes(content)))
    except BridgeError:
        outcome = "refused"
    assert outcome in (2, "refused")
