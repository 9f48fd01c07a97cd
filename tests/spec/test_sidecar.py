import copy
import functools
import json
import math
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import BridgeError
from bridge.loading import arguments_from_flags, resolve
from bridge.spec import Clip, Feedback, History, ObservationInput, Part, Smooth, sidecar
from tests.support.corpus import cases
from tests.support.graphs import plain_spec

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = json.loads((ROOT / "docs/sidecar.schema.json").read_text())
# Written by hand in format 1. It must open, whole, in every release.
FORMAT_1 = Path(__file__).with_name("format_1.bridge.json")
DOCUMENT = json.loads(FORMAT_1.read_text(encoding="utf-8"))


@functools.cache
def spec_of(case):
    given = case.facts["given"]
    spaces = [
        json.dumps(given[k]) if k in given else None for k in ("action_space", "observation_space")
    ]
    return resolve(case.model, arguments_from_flags(*spaces, given.get("algorithm"))).spec


def test_the_published_schema_is_current():
    assert json.loads(json.dumps(sidecar.json_schema())) == SCHEMA, "run `make schema`"


def test_format_1_opens_whole():
    jsonschema.validate(DOCUMENT, SCHEMA)
    assert sidecar.to_document(sidecar.read_sidecar(FORMAT_1)) == DOCUMENT


def test_the_fingerprints_that_sidecars_store_never_change():
    """Renaming a record or a field would make users' sidecars look like another export's."""
    part = Part("x", (Clip(0, 1), History(2), Smooth(0.5)))
    later = {"inputs": (ObservationInput("x", (part,)),), "feedback": (Feedback("last", ("a",)),)}
    assert sidecar.fingerprint(sidecar.read_sidecar(FORMAT_1)) == "67f5e1536c107215"
    assert sidecar.fingerprint(plain_spec((1,), 1, **later)) == "11c87afc3e84e2b4"


def test_every_exporters_sidecar_fits_the_schema_and_reads_back():
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for case in cases():
        text = sidecar.to_text(spec_of(case))
        validator.validate(json.loads(text))
        assert sidecar.from_text(text, case.name) == spec_of(case)


def as_an_engine_writes(value):
    if isinstance(value, dict):
        return {key: as_an_engine_writes(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(as_an_engine_writes, value))
    return float(value) if type(value) is int else value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_sorted_keys_floats_and_windows_text_read_the_same(tmp_path, encoding):
    text = json.dumps(as_an_engine_writes(DOCUMENT), indent="\t", ensure_ascii=False)
    text = text.replace("\n", "\r\n\r\n").replace('"argmax"', '"ArgMax"').replace('"box"', '"BOX"')
    path = tmp_path / "m.bridge.json"
    path.write_bytes(text.encode(encoding))
    assert sidecar.read_sidecar(path) == sidecar.read_sidecar(FORMAT_1)


def changed(path, value):
    document = target = copy.deepcopy(DOCUMENT)
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = value
    return document


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (["format_version"], 3, "this release reads 1 to 2, got 3"),
        (["actions", 0, "colums"], [0], "unknown field `colums` at `actions[0]`"),
        (["actions", 0, "columns"], [0], "action 'move': expected 2 columns, got 1"),
        (["actions", 0, "columns"], [0, 99], "below the output's width, 11, got 99"),
        (["actions", 0, "output"], "Scores", "Did you mean 'scores'?"),
        (["actions", 0, "rules"], ["argmax"], "takes the rules 'clip', 'rescale', 'tanh'"),
        (["actions", 0, "space", "high"], None, "rescale needs finite bounds"),
        (["actions", 1, "name"], "move", "unique names"),
        (["actions", 1, "rules"], ["threshold"], "between two choices"),
        (["inputs", 0, "parts", 0, "observation"], "Rays", "Did you mean 'rays'?"),
        (["inputs", 0, "parts", 0, "steps", 0, "std"], 0, "above 0"),
        (["inputs", 1, "parts", 0, "steps", 0, "axes"], [0, 1], "an order of 3 axes"),
        (["inputs", 2, "actions"], ["move"], "masked action"),
        (["observations", 0, "space", "low"], math.inf, "got low inf and high None"),
        (["observations", 0, "space", "high"], [1, -math.inf], "a finite number in reach"),
        (["decision_period"], 0, "`decision_period`"),
    ],
)
def test_a_bad_edit_is_refused_with_the_file_and_the_field(path, value, words):
    with pytest.raises(BridgeError, match=r"^m\.bridge\.json: ") as refusal:
        sidecar.from_document(changed(path, value), "m.bridge.json")
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("path", "infinite", "null"),
    [
        (["observations", 0, "space", "low"], -math.inf, None),
        (["observations", 0, "space", "high"], [1, math.inf], [1, None]),
        (["inputs", 0, "parts", 0, "steps", 0, "clip"], math.inf, None),
    ],
)
def test_pythons_infinity_is_no_bound(path, infinite, null):
    written = sidecar.from_text(json.dumps(changed(path, infinite)), "file")
    assert written == sidecar.from_document(changed(path, null), "file")


def paths(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield (*path, key)
        if isinstance(member, dict | list):
            yield from paths(member, (*path, key))


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@given(st.sampled_from(list(paths(DOCUMENT))), scalars | st.lists(scalars, max_size=3))
def test_any_one_change_is_refused_or_survives_saving(path, value):
    try:
        spec = sidecar.from_text(json.dumps(changed(path, value)), "file")
    except BridgeError as error:
        spec = str(error)
    if isinstance(spec, str):
        assert spec.startswith("file: ")
    else:
        assert sidecar.from_text(sidecar.to_text(spec), "file") == spec


def test_the_sidecars_extension_may_be_in_any_case_but_not_its_name(tmp_path):
    (tmp_path / "Walker.v2.BRIDGE.JSON").touch()
    assert sidecar.sidecar_path(tmp_path / "Walker.v2.ONNX").exists()
    assert sidecar.sidecar_path(tmp_path / "Walker.onnx").name == "Walker.bridge.json"
