"""Every language's decoder, against tests/vectors/decoder.json."""

import json

import pytest

from tests.conformance.driver import RefusalError, refusal
from tests.conformance.known_fields import COPIES, ROOT, refreshed
from tests.conformance.served import assert_actions
from tests.support.vectors import DECODED, REFUSED, UNKNOWN


def decode(driver, vector):
    return driver.decode(json.dumps(vector.sidecar), vector.outputs, vector.masks)


@pytest.mark.parametrize("vector", DECODED, ids=str)
def test_raw_outputs_become_the_worked_actions(driver, vector):
    assert_actions(decode(driver, vector), vector.actions, atol=1e-6)


@pytest.mark.parametrize("vector", REFUSED, ids=str)
def test_a_refusal_names_its_cause(driver, vector):
    assert vector.refusal.lower() in refusal(decode, driver, vector).message.lower()


@pytest.mark.parametrize("vector", UNKNOWN, ids=str)
def test_an_unknown_field_or_type_is_refused_by_name_at_every_level(driver, vector):
    assert vector.refusal in refusal(decode, driver, vector).message


def test_rule_for_rules_is_refused_and_not_read_as_no_rules(driver):
    vector = next(vector for vector in DECODED if vector.name == "every-known-field-is-accepted")
    sidecar = json.dumps(vector.sidecar).replace('"rules": ["clip"]', '"rule": ["clip"]')
    assert "rule" in refusal(driver.decode, sidecar, vector.outputs, {}).message


BEYOND_THE_ENGINES = {
    "steps": (
        {"space": {"type": "box", "shape": [2]}, "steps": [{"type": "scale", "factor": 2}]},
        [0, 2],
    ),
    "one_hot": ({"space": {"type": "discrete", "n": 2}, "rules": ["one_hot"]}, [1]),
}


@pytest.mark.parametrize("feature", BEYOND_THE_ENGINES)
def test_what_a_decoder_cannot_apply_is_refused_and_never_skipped(driver, feature):
    fields, expected = BEYOND_THE_ENGINES[feature]
    vector = next(vector for vector in DECODED if vector.name.startswith("format-2"))
    action = {"name": "a", "output": "out", "columns": [0, 1], **fields}
    sidecar = json.dumps({**vector.sidecar, "actions": [action]})
    try:
        outcome = driver.decode(sidecar, {"out": [[0, 1]]}, {})["a"].tolist()
    except RefusalError as error:
        outcome = "bake" in error.message
    assert outcome in ([expected], True)


@pytest.mark.parametrize("path", COPIES)
def test_each_decoders_table_of_fields_is_the_schemas(path):
    assert (ROOT / path).read_text(encoding="utf-8") == refreshed(path), "Run `make schema`."
