"""Printing a program as one C++17 header over the C kernels, with no exceptions or RTTI."""

from bridge.compiler import c, printing
from bridge.compiler.tensors.program import Field
from bridge.compiler.unit import Unit
from bridge.limits import SEED_LIMIT
from bridge.noise import next_seed
from bridge.spec import Discrete

_TEMPLATE = "policy.hpp.in"
# Keywords, then names that common platforms define as macros.
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq
    cdecl complex environ errno far hyper i386 interface linux math_errhandling near pascal small
    std stderr stdin stdout sun unix
""".split()  # noqa: SIM905 - a list would take a hundred lines


def print_cpp(unit: Unit) -> str:
    program, name = unit.program, printing.class_name(unit.stem, _TEMPLATE)
    inputs = printing.identifiers(
        program.observations, "observation", printing.snake_case, _RESERVED
    )
    outputs = printing.identifiers(program.actions, "action", printing.snake_case, _RESERVED)
    without_masks = "act(observations, Masks(), actions)"
    if program.mask_refusal:
        without_masks = c.refusal(program.mask_refusal, "bad_mask")
    return printing.fill(
        _TEMPLATE,
        **c.c_slots(unit, f"pb_of_{name}"),
        name=name,
        model_name=c.string(next(iter(unit.source_hashes))),
        can_sample=str(program.sampled is not None).lower(),
        seed_stride=next_seed(0),
        seed_limit=SEED_LIMIT,
        observation_members=[_member(field, inputs[field.name]) for field in program.observations],
        action_members=[_member(field, outputs[field.name]) for field in program.actions],
        mask_members=[
            f"std::array<bool, {field.size}> {outputs[field.name]} = all_allowed<{field.size}>();"
            f"  // {printing.remark(field)}"
            for field in program.masks
        ],
        without_masks=[f"return {without_masks};"],
        read_observations=[
            f"put(observations.{inputs[field.name]}, observations_.data() + {field.start});"
            for field in program.observations
        ],
        read_masks=[
            f"put(masks.{outputs[field.name]}, masks_.data() + {field.start});"
            for field in program.masks
        ],
        write_actions=[
            f"take(actions_.data() + {field.start}, actions.{outputs[field.name]});"
            for field in program.actions
        ],
    )


def _member(field: Field, identifier: str) -> str:
    if isinstance(field.space, Discrete):
        declaration = f"int {identifier} = {field.space.start};"
    else:
        element = "float" if field.is_float else "int"
        declaration = f"std::array<{element}, {field.size}> {identifier}{{}};"
    return f"{declaration}  // {printing.remark(field)}"
