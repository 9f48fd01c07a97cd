"""Reading the YAML and JSON that a trainer wrote beside a model, without running any of it."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from bridge.errors import BridgeError, brief, first_line
from bridge.files import read_text

_T = TypeVar("_T")
# PyYAML's constructors let these through for a value that does not fit its tag.
_BUILT_IN_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class _Loader(yaml.SafeLoader):
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        text = super().construct_scalar(node)
        str(text).encode()  # an escape may name half a character, which no file can hold
        return text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        # PyYAML would keep the last of two equal keys, and so drop a term without a word.
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):
            repeated = next(key for key in keys if keys.count(key) > 1)
            raise ValueError(f"the key {brief(repeated)} appears twice")
        return super().construct_mapping(node, deep)


class PythonObject:
    """Stands for a tagged object. Unlike null, it is refused where numbers are expected."""


class _TagSkippingLoader(_Loader):
    """Reads a Python tuple as a list, and builds no other Python object."""


def _as_list(loader: yaml.SafeLoader, node: yaml.SequenceNode) -> Any:
    return loader.construct_yaml_seq(node)


_PYTHON_TAG, _SKIPPED = "tag:yaml.org,2002:python/", PythonObject()
_TagSkippingLoader.add_constructor(f"{_PYTHON_TAG}tuple", _as_list)
_TagSkippingLoader.add_multi_constructor(_PYTHON_TAG, lambda *_: _SKIPPED)


def read_yaml(path: Path, *, skip_python_tags: bool = False) -> Any:
    text = read_text(path)
    try:
        return yaml.load(text, _TagSkippingLoader if skip_python_tags else _Loader)
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BridgeError(
            f"{path}: expected plain YAML, but{place}: {error.problem}. Correct it there, or copy "
            "it again from the export."
        ) from None
    except (yaml.YAMLError, *_BUILT_IN_ERRORS) as e:
        raise BridgeError(
            f"{path}: expected plain YAML, but: {first_line(e)}. Copy it again from the export."
        ) from None


def convert(document: Any, kind: type[_T], where: str, fix: str) -> _T:
    """`document` as a `kind`, or a refusal that names the field at fault."""
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace(" - at ", " at ")
        raise BridgeError(f"{where}: {problem}. {fix}") from None
