"""One GDScript, C#, C or C++ file that is a whole policy.

`tensors` turns the baked graph into a program, and each language's module only prints it.
"""

from bridge.compiler.compiled_policy import is_compiled, open_compiled
from bridge.compiler.compiling import Compiled, compile_policy
from bridge.compiler.languages import language_named
from bridge.compiler.record import staleness

__all__ = [
    "Compiled",
    "compile_policy",
    "is_compiled",
    "language_named",
    "open_compiled",
    "staleness",
]
