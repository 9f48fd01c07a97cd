import tracemalloc

import pytest

from bridge import BridgeError
from bridge.files import parse_json, read_text, replacing, write_atomically


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "kept.json"
    write_atomically(path, "old")

    def fail_halfway():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept.json", "old")]


def test_an_unwritable_place_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BridgeError, match=r"x\.json: cannot be written"):
        write_atomically(tmp_path / "file" / "x.json", "")


def test_a_code_page_is_never_guessed(tmp_path):
    (tmp_path / "names").write_bytes("équipe".encode("cp1252"))
    with pytest.raises(BridgeError, match="Save the file as UTF-8"):
        read_text(tmp_path / "names")


def test_a_file_past_its_limit_is_refused_unread(tmp_path):
    (tmp_path / "huge").write_bytes(bytes(2**22))
    tracemalloc.start()
    with pytest.raises(BridgeError, match="at most 1,048,576 bytes, got 4,194,304"):
        read_text(tmp_path / "huge", limit=2**20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**19


def test_half_of_a_surrogate_pair_is_refused_and_a_whole_one_is_text():
    assert parse_json(r'{"\ud83d\ude00": 1}', "m") == {"\U0001f600": 1}
    with pytest.raises(BridgeError, match="half of a surrogate pair"):
        parse_json(r'{"type": "\ud800"}', "m")
