"""Opening model files, and telling users what they gave us when it is no model."""

from pathlib import Path

from bridge.errors import BridgeError, listing
from bridge.files import is_folder, read_bytes
from bridge.models.onnx_model import MAX_MODEL_BYTES, OnnxModel
from bridge.models.ports import Port
from bridge.models.tflite_model import TfliteModel

__all__ = ["PRODUCER", "Model", "OnnxModel", "Port", "TfliteModel", "open_model"]

Model = OnnxModel | TfliteModel

# The producer_name of the ONNX files that we write, which no reader may claim.
PRODUCER = "policy-bridge"

_MODEL_SUFFIXES = (".onnx", ".tflite")
_ZIP, _PICKLES = b"PK\x03\x04", (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def open_model(path: Path) -> Model:
    """Open an ONNX or TFLite file, known by its content, or a folder that holds exactly one."""
    if is_folder(path):
        path = _only_model_in(path)
    data = read_bytes(path, limit=MAX_MODEL_BYTES)
    if data[4:8] == b"TFL3":
        return TfliteModel(path, data)
    if data.startswith((_ZIP, *_PICKLES)):
        raise BridgeError(
            f"{path}: expected an exported model, got a trainer's checkpoint or another archive. "
            "Export it first: `policy-bridge export CHECKPOINT -o MODEL.onnx` does so for "
            "Stable-Baselines3 and TorchScript, and docs/exporters.md covers other trainers."
        )
    if path.suffix.lower() == ".nn":
        raise BridgeError(
            f"{path}: expected ONNX or TFLite, got a .nn file, which is not read. It is in "
            "Unity's own format for the retired Barracuda runtime, written by ML-Agents' "
            "TensorFlow trainer, and its layers are not ONNX operators. Most such runs left no "
            ".onnx file: train again with a current ML-Agents, which writes one."
        )
    if path.suffix.lower() in (".json", ".yaml", ".data"):
        raise BridgeError(
            f"{path}: expected a model, got a file that goes with one. "
            "Name the .onnx or .tflite file beside it."
        )
    return OnnxModel.parse(path, data)


def _only_model_in(folder: Path) -> Path:
    found = sorted(file for file in folder.glob("*") if file.suffix.lower() in _MODEL_SUFFIXES)
    if len(found) != 1:
        raise BridgeError(
            f"{folder}: expected a model file, got a folder whose models are: "
            f"{listing(file.name for file in found)}. Name one .onnx or .tflite file."
        )
    return found[0]
