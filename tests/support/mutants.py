"""Corpus cases with their graphs changed, to stand for exports that we cannot make here."""

import contextlib
import copy
import json

import flatbuffers
import numpy as np
import onnx

from bridge.extras import import_extra
from tests.support.corpus import Case


def tflite_schema():
    return import_extra("ai_edge_litert.schema_py_generated", extra="tflite", purpose="This test")


class Mutant:
    """A private copy of a case. Each method rewrites its files and returns the mutant."""

    def __init__(self, name, folder):
        self.case = Case(name).copy_to(folder)
        self.load = self.case.load

    @contextlib.contextmanager
    def graph(self):
        model = onnx.load(self.case.model)
        yield model.graph
        onnx.save(model, self.case.model)

    @contextlib.contextmanager
    def flatbuffer(self):
        model = tflite_schema().ModelT.InitFromPackedBuf(self.case.model.read_bytes(), 0)
        yield model
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        self.case.model.write_bytes(builder.Output())

    @contextlib.contextmanager
    def json(self, name):
        path = self.case.folder / name
        document = json.loads(path.read_text())
        yield document
        path.write_text(json.dumps(document))

    def rename(self, names):
        """Rename tensors, by a mapping or a function."""
        new = names if callable(names) else lambda name: names.get(name, name)
        with self.graph() as graph:
            for entry in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
                entry.name = new(entry.name)
            for node in graph.node:
                node.input[:] = [name and new(name) for name in node.input]
                node.output[:] = [name and new(name) for name in node.output]
        return self

    def add_input(self, name, shape):
        with self.graph() as graph:
            graph.input.append(float_port(name, shape))
        return self

    def add_output(self, name, op, inputs, **attributes):
        with self.graph() as graph:
            graph.node.append(onnx.helper.make_node(op, inputs, [name], **attributes))
            graph.output.append(float_port(name, None))
        return self

    def declare(self, name, shape):
        with self.graph() as graph:
            (port,) = (port for port in (*graph.input, *graph.output) if port.name == name)
            port.CopyFrom(float_port(name, shape))
        return self

    def set_weight(self, name, value):
        """Replace an initializer, or add one."""
        tensor = onnx.numpy_helper.from_array(np.asarray(value, np.float32), name)
        with self.graph() as graph:
            old = [weight for weight in graph.initializer if weight.name == name]
            (old[0] if old else graph.initializer.add()).CopyFrom(tensor)
        return self

    def follow(self, output, op, *inputs, **attributes):
        """Put one more node at the end of `output`."""
        with self.graph() as graph:
            before = f"{output}/{len(graph.node)}"
            for node in graph.node:
                node.input[:] = [before if name == output else name for name in node.input]
                node.output[:] = [before if name == output else name for name in node.output]
            graph.node.append(onnx.helper.make_node(op, [before, *inputs], [output], **attributes))
        return self


def float_port(name, shape):
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def set_operator(model, index, kind):
    """Make an operator of a TFLite model's first subgraph into the builtin `kind`."""
    code = tflite_schema().OperatorCodeT()
    code.builtinCode = getattr(tflite_schema().BuiltinOperator, kind)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.customCode = b"RandomUniformInt" if kind == "CUSTOM" else None
    model.operatorCodes.append(code)
    operator = model.subgraphs[0].operators[index]
    operator.opcodeIndex = len(model.operatorCodes) - 1
    operator.builtinOptionsType, operator.builtinOptions = 0, None


def operators_of(model, kind):
    """The operators of one builtin kind in a TFLite model's first subgraph."""
    wanted = getattr(tflite_schema().BuiltinOperator, kind)
    codes = [max(c.builtinCode, c.deprecatedBuiltinCode) for c in model.operatorCodes]
    return [op for op in model.subgraphs[0].operators if codes[op.opcodeIndex] == wanted]


def make_recurrent(model):
    model.signatureDefs.append(copy.copy(model.signatureDefs[-1]))
    model.signatureDefs[-1].signatureKey = b"get_initial_state"
