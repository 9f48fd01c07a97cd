"""Unitree's `deploy.yaml`, as unitree_rl_lab writes it and its deployers read it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from bridge.errors import BridgeError, brief, listing
from bridge.readers.arguments import CONFIG
from bridge.readers.robots import Settings, Term, bounds, scaling
from bridge.readers.trainer_files import convert, read_yaml
from bridge.spec import Box, Clip, EncodingStep

_Pair = tuple[float, float]
_Numbers = Annotated[tuple[float, ...], msgspec.Meta(min_length=1)]
_SWITCHES = ("scale_first", "use_gym_history")
_FIX = "Give the params/deploy.yaml of the model's own run."
_ACTION = "JointPositionAction"


class _Term(msgspec.Struct, forbid_unknown_fields=True):
    params: Any = None
    clip: _Pair | None = None
    scale: _Numbers | None = None
    history_length: Annotated[int, msgspec.Meta(ge=0, le=10_000)] | None = 1


class _Action(msgspec.Struct):
    scale: _Numbers | float | None = None
    offset: _Numbers | float | None = None
    clip: tuple[_Pair, ...] | None = None
    joint_ids: Any = None


class _File(msgspec.Struct):
    observations: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    actions: dict[str, _Action]
    step_dt: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    joint_ids_map: tuple[int, ...] = ()


def file_near(model: Path) -> Path | None:
    """Where a run keeps its settings: `params/deploy.yaml` beside the folder `exported`."""
    places = (model.parent / "deploy.yaml", model.absolute().parent.parent / "params/deploy.yaml")
    return next(filter(Path.is_file, places), None)


def read_settings(path: Path) -> Settings:
    source = f"{CONFIG}: {path}"
    file = convert(read_yaml(path, skip_python_tags=True), _File, source, _FIX)
    if list(file.actions) != [_ACTION]:
        raise BridgeError(
            f"{source}: actions: expected {_ACTION!r} alone, got {listing(file.actions)}. "
            "Other action terms are not read: load the policy without the config."
        )
    action, by_frame, terms = file.actions[_ACTION], [], {}
    for name, group in _groups(file.observations).items():
        where = f"{source}: observations" + ("" if group is file.observations else f".{name}")
        group = convert(group, dict[str, Any], where, _FIX)
        terms[name] = _terms(group, where, f"{source}: clip")
        if convert(group.get("use_gym_history", False), bool, where, _FIX):
            by_frame.append(name)
    _check_shared_names(terms, file.observations, source)
    return Settings(
        path.name,
        terms,
        1.0 if action.scale is None else action.scale,
        action.offset or 0.0,
        _limits(action.clip, f"{source}: clip") if action.clip else None,
        by_frame,
        seconds=file.step_dt,
        assumptions=_assumptions(file, action),
    )


def _groups(observations: dict[str, Any]) -> dict[str, Any]:
    """The terms by the graph's input. A file for the one input `obs` lists them directly."""
    entries = [entry for key, entry in observations.items() if key not in _SWITCHES]
    is_grouped = entries and all(
        isinstance(entry, dict) and entry and entry.keys().isdisjoint(_Term.__struct_fields__)
        for entry in entries
    )
    return observations if is_grouped else {"obs": observations}


def _terms(group: dict[str, Any], where: str, clip_field: str) -> list[Term]:
    terms, scale_first = [], False
    for name, entry in group.items():
        if name == "scale_first":
            scale_first = convert(entry, bool, f"{where}.{name}", _FIX)
        elif name not in _SWITCHES:
            term = convert(entry, _Term, f"{where}.{name}", _FIX)
            steps: list[EncodingStep] = [*scaling(term.scale or 1.0)]
            if term.clip:
                steps.insert(len(steps) if scale_first else 0, Clip(*bounds(term.clip, clip_field)))
            width = len(term.scale) if term.scale else None
            terms.append(Term(name, width, tuple(steps), term.history_length or 1))
    if not terms:
        raise BridgeError(f"{where}: expected at least one term, got none.")
    return terms


def _check_shared_names(terms: dict[str, list[Term]], groups: dict[str, Any], source: str) -> None:
    """Terms of one name in several groups become one observation, so they must mean one thing."""
    seen: dict[str, object] = {}
    for group, members in terms.items():
        for term in members if len(terms) > 1 else ():
            meaning = (groups[group][term.name].get("params"), term.width)
            if seen.setdefault(term.name, meaning) != meaning:
                raise BridgeError(
                    f"{source}: the term {term.name!r} has other params or another width "
                    f"in the group {group!r} than before. Rename one of the two in a copy."
                )


def _limits(pairs: tuple[_Pair, ...], where: str) -> Box:
    lows, highs = zip(*(bounds(pair, where) for pair in pairs), strict=True)
    return Box((len(pairs),), lows, highs)


def _assumptions(file: _File, action: _Action) -> list[str]:
    found = ["The game clamps commands to their ranges, and keeps any gait clock, itself."]
    if isinstance(action.joint_ids, list):
        found.append(f"The targets are for the policy's joints {brief(action.joint_ids, 400)}.")
    if list(file.joint_ids_map) != sorted(file.joint_ids_map):
        found.append(
            "Joints are in the policy's order, not the motors': joint_ids_map is not applied. "
            f"Joint i is motor {list(file.joint_ids_map)}[i]."
        )
    return found
