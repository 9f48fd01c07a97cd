import io
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import bridge
from bridge.spec import Action, Box, Discrete, Output, Smooth, sidecar
from tests.support.corpus import Case
from tests.support.graphs import plain_spec, save_echo

JUMPER = json.dumps(
    {
        "jump": {"size": 2, "action_type": "discrete"},
        "move": {"size": 1, "action_type": "continuous"},
        "turn": {"size": 1, "action_type": "continuous"},
    }
)
# Logged outputs, and what the game received, from Godot RL Agents' thread "Export model to ONNX".
ROWS = [
    [1.830403, -1.823679, -0.965604, -2.522008, -1.960869, -2.00579],
    [-0.059597, 0.059326, -1.319151, -1.642016, 0.057112, -1.164303],
    [3.487688, -3.483186, -0.582597, -2.297049, -0.251385, -2.50098],
]
PRINTED = (
    '{"jump": 0, "move": [-0.965604], "turn": [-1.0]}\n'
    '{"jump": 1, "move": [-1.0], "turn": [0.057112]}\n'
    '{"jump": 0, "move": [-0.582597], "turn": [-0.251385]}\n'
)


@pytest.fixture
def jumper(cli, tmp_path):
    """A sidecar whose model is gone."""
    model = save_echo(tmp_path / "jumper.onnx", 6)
    assert (
        cli("init", model, "--layout", "means-spreads-logits", "--action-space", JUMPER).code == 0
    )
    model.unlink()
    return tmp_path / "jumper.bridge.json"


def test_the_worked_examples(cli, jumper):
    lines = [
        cli("decode", jumper, "--logits", row, "--style", "godot", "--json").out for row in ROWS
    ]
    assert "".join(lines) == PRINTED == cli("decode", jumper, "--logits", ROWS).out


def test_unreal_style(cli, jumper):
    arguments = ("decode", jumper, "--logits", ROWS[1], "--style", "Unreal")
    assert json.loads(cli(*arguments, "--json").out) == {
        "jump": {"type": "FDiscretePoint", "Value": 1},
        "move": {"type": "FBoxPoint", "Values": [-1.0]},
        "turn": {"type": "FBoxPoint", "Values": [0.057112]},
    }
    assert cli(*arguments).out.startswith('(("jump", FDiscretePoint(Value=1)), ("move", FBoxPoint(')


def test_probabilities(cli, jumper):
    arguments = ("decode", jumper, "--logits", [0, np.log(3).item(), 0, 0, 0, 0], "--probabilities")
    assert json.loads(cli(*arguments, "--json").out)["probabilities"] == {
        "jump": pytest.approx([0.25, 0.75])
    }
    assert "jump: 25.0% 75.0%" in cli(*arguments).out


def table(separator, end="\n", decimal="."):
    return "".join(separator.join(str(x).replace(".", decimal) for x in row) + end for row in ROWS)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


LOGS = {
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)).encode(),
    "named.jsonl": "\r\n".join(json.dumps({"t": 0, "y": row}) for row in ROWS).encode("utf-16"),
    "indented.json": json.dumps(ROWS, indent=2).encode(),
    "objects.json": json.dumps([{"y": row} for row in ROWS], indent=2).encode(),
    "a row a line.json": json.dumps(ROWS).replace("],", "],\n").encode(),
    "by name.json": json.dumps({"y": ROWS}, indent=2).encode(),
    "appended.npy": npy(np.float32(ROWS[0])) + npy(np.float32(ROWS[1:])),
    "plain.csv": table(",").encode(),
    "titled.CSV": ("Jumper log\na,b,c,d,e,f\n,,,,,\n" + table(", ", ",\r\n")).encode("utf-8-sig"),
    "german.csv": ("sep=;\n" + table(";", decimal=",")).encode(),
    "tabs.txt": table("\t").encode("utf-16"),
    "spaces.txt": ("# saved by numpy\n" + table("  ")).encode(),
    "rows.npy": npy(np.float32(ROWS)),
    "columns.NPY": npy(np.asfortranarray(ROWS)),
}


@pytest.mark.parametrize("name", LOGS)
def test_logs_as_people_save_them(cli, jumper, tmp_path, name):
    (tmp_path / name).write_bytes(LOGS[name])
    assert cli("decode", jumper, tmp_path / name, "--json").out == PRINTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (table(",") + "\n1,2,3\n", "line 5: output 'y': expected 6 numbers in each row, got 3"),
        (table(",") + "1,2,x,4,5,6\n", "line 4: expected a number in column 3, got 'x'"),
        (table(",") + "#DIV/0!,2,3,4,5,6\n", "line 4: expected a number in column 1"),
        (table(",") + "1,2,nan,4,5,6\n", "line 4: output 'y': expected numbers, got nan at [2]"),
        ("\n".join(map(json.dumps, ROWS)) + "\n[1, 2", "line 4: expected JSON"),
        (npy(np.float32([*ROWS, ROWS[0]]))[:-3], "row 4: the file is cut short"),
        (npy(np.float32(ROWS)) + b"left over", "array 2: its .npy header is broken"),
    ],
    ids=range(7),
)
def test_a_bad_row_is_named_after_the_good_ones_are_printed(cli, jumper, tmp_path, content, words):
    (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    result = cli("decode", jumper, tmp_path / "log", "--json")
    assert (result.code, result.out) == (2, PRINTED)
    assert words in result.err


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "got none"),
        (b"y0,y1,y10,y2\n", "Sort them"),
        (b"0,1,2,3,4,5\n", "may be a heading"),
        (npy(np.array([{}])), "got object"),
        (("1.5f," * 6 + "\n" + table(",")).encode(), "line 1: expected a number in column 1"),
        (("a,b,c,d,e,f\n" + "null," * 6 + "\n" + table(",")).encode(), "line 2: expected a"),
        (("#DIV/0!;" * 6 + "\n" + table(";")).encode(), "line 1: expected a number"),
    ],
    ids=range(7),
)
def test_a_log_that_is_empty_ambiguous_or_pickled_is_refused(cli, jumper, tmp_path, content, words):
    (tmp_path / "log").write_bytes(content)
    result = cli("decode", jumper, tmp_path / "log")
    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_standard_input_is_answered_row_by_row(jumper):
    command = [sys.executable, "-m", "bridge", "decode", str(jumper), "--json"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for row, line in zip(ROWS, PRINTED.splitlines(keepends=True), strict=True):
            print(row, file=process.stdin, flush=True)
            assert process.stdout.readline() == line
    assert process.returncode == 0


def test_the_files_own_outputs_decode_to_the_trainers_actions(tmp_path):
    case = Case("godot-rllib-mixed")
    feeds = {"obs": case.trace["obs/obs"], "state_ins": np.zeros(64, np.float32)}
    output, _ = onnxruntime.InferenceSession(case.model).run(None, feeds)
    spec = case.load().spec
    sidecar.write_sidecar(tmp_path / "m.bridge.json", spec)
    for actions in (
        bridge.decode(spec, output),
        bridge.decode(tmp_path / "m.bridge.json", {"output": output}),
    ):
        for name, expected in case.part("action").items():
            assert actions[name].dtype == expected.dtype
            np.testing.assert_allclose(actions[name], expected, atol=1e-5)


def test_an_action_that_the_file_does_not_output_is_refused():
    with pytest.raises(bridge.BridgeError, match="among the file's own outputs"):
        bridge.decode(Case("schola-v21-ppo-multibinary").load().spec, [[1, 1, 1, 1]])


def test_a_list_of_outputs_is_never_read_as_rows():
    spec = plain_spec(
        (1,),
        1,
        outputs=(Output("y", 1), Output("z", 1)),
        actions=(Action("a", Box((1,)), "y", (0,)), Action("b", Box((1,)), "z", (0,))),
    )
    y, z = np.array([[1.0], [2.0]]), np.array([[3.0], [4.0]])
    assert bridge.decode(spec, np.hstack([y, z]))["b"].tolist() == [[3], [4]]
    with pytest.raises(bridge.BridgeError, match="Name them: 'y', 'z'"):
        bridge.decode(spec, [y, z])


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (Action("a", Box((1,)), "y", (0,), steps=(Smooth(0.5),)), "depends on earlier steps"),
        (Action("a", Discrete(3), "y", (0,)), r"finished choice within Discrete\(3\).* got 1\.5"),
    ],
    ids=["smoothed", "fraction"],
)
def test_an_output_that_does_not_settle_the_action_is_refused(action, words):
    with pytest.raises(bridge.BridgeError, match=words):
        bridge.decode(plain_spec((1,), 1, actions=(action,)), [[1.5]])
