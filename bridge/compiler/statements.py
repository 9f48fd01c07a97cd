"""The one loop that prints a program's instructions. A language supplies only its spellings."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bridge.compiler.tensors.program import (
    Instruction,
    Require,
    Routine,
    View,
    Window,
)


@dataclass(frozen=True)
class Syntax:
    """How a language calls its kernels. Arguments come in the order of the instruction's fields.

    Attributes:
        call: The statement for a kind ("map", "dense", ...), its variant (the instruction's
            function, activation, distribution or test; else "") and its other arguments.
        refuse: The lines for a `Require`, given its `call`, which is true if the floats pass.
        record: Spells a "View" or a "Window", given its fields.
        number: Spells one float.
        overrides: For a class of instruction, the lines to print in place of a call.
    """

    call: Callable[[str, str, Sequence[str]], str]
    refuse: Callable[[str, Require], list[str]]
    record: Callable[[str, Sequence[str]], str]
    number: Callable[[float], str]
    overrides: Mapping[type, Callable[[Any], list[str]]] = dataclasses.field(default_factory=dict)

    def statements(self, routine: Routine) -> list[str]:
        return [line for step in routine.instructions for line in self._lines(step)]

    def _lines(self, step: Instruction) -> list[str]:
        if override := self.overrides.get(type(step)):
            return override(step)
        fields = list(vars(step).values())
        variant = fields[0] if isinstance(fields[0], str) else ""
        call = self.call(type(step).__name__.lower(), variant, self._arguments(fields))
        return self.refuse(call, step) if isinstance(step, Require) else [call]

    def _arguments(self, values: Sequence[object]) -> list[str]:
        words = []
        for value in values:
            match value:
                case tuple():
                    words += self._arguments(value)
                case View() | Window():
                    fields = self._arguments(list(vars(value).values()))
                    words.append(self.record(type(value).__name__, fields))
                case float():
                    words.append(self.number(value))
                case bool() | int():
                    words.append(str(value).lower())
                case _:
                    assert isinstance(value, str), f"no spelling for {value!r}"
        return words
