"""Unitree's `deploy.yaml`, as unitree_rl_lab writes it and its deployers read it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from bridge.errors import BridgeError, brief, listing
from bridge.readers.arguments import CONFIG
from bridge.readers.robots import Settings, Term, bounds, scaling
from bridge.readers.yaml_files import read_yaml
from bridge.spec import Box, Clip, EncodingStep

_Pair = tuple[float, float]
_Numbers = Annotated[tuple[float, ...], msgspec.Meta(min_length=1)]
_SWITCHES = ("scale_first", "use_gym_history")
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
    file = _convert(read_yaml(path, skip_python_tags=True), _File, path, "")
    if list(file.actions) != [_ACTION]:
        raise BridgeError(
            f"{CONFIG}: {path}: actions: expected {_ACTION!r} alone, got {listing(file.actions)}. "
            "Other action terms are not read: load the policy without the config."
        )
    action, by_frame, terms = file.actions[_ACTION], [], {}
    for name, group in _groups(file.observations).items():
        where = "observations" if group is file.observations else f"observations.{name}"
        group = _convert(group, dict[str, Any], path, where)
        terms[name] = _terms(group, path, where)
        if _convert(group.get("use_gym_history", False), bool, path, where):
            by_frame.append(name)
    _check_shared_names(terms, file.observations, path)
    return Settings(
        path.name,
        terms,
        1.0 if action.scale is None else action.scale,
        action.offset or 0.0,
        _limits(action.clip, path) if action.clip else None,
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


def _terms(group: dict[str, Any], path: Path, where: str) -> list[Term]:
    terms, scale_first = [], False
    for name, entry in group.items():
        if name == "scale_first":
            scale_first = _convert(entry, bool, path, f"{where}.{name}")
        elif name not in _SWITCHES:
            term = _convert(entry, _Term, path, f"{where}.{name}")
            steps: list[EncodingStep] = [*scaling(term.scale or 1.0)]
            if term.clip:
                steps.insert(len(steps) if scale_first else 0, Clip(*_bounds(term.clip, path)))
            width = len(term.scale) if term.scale else None
            terms.append(Term(name, width, tuple(steps), term.history_length or 1))
    if not terms:
        raise BridgeError(f"{CONFIG}: {path}: {where}: expected at least one term, got none.")
    return terms


def _check_shared_names(terms: dict[str, list[Term]], groups: dict[str, Any], path: Path) -> None:
    """Terms of one name in several groups become one observation, so they must mean one thing."""
    seen: dict[str, object] = {}
    for group, members in terms.items():
        for term in members if len(terms) > 1 else ():
            meaning = (groups[group][term.name].get("params"), term.width)
            if seen.setdefault(term.name, meaning) != meaning:
                raise BridgeError(
                    f"{CONFIG}: {path}: the term {term.name!r} has other params or another width "
                    f"in the group {group!r} than before. Rename one of the two in a copy."
                )


def _bounds(pair: _Pair, path: Path) -> tuple[float | None, float | None]:
    return bounds(pair, f"{CONFIG}: {path}: clip")


def _limits(pairs: tuple[_Pair, ...], path: Path) -> Box:
    lows, highs = zip(*(_bounds(pair, path) for pair in pairs), strict=True)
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


def _convert(document: Any, kind: Any, path: Path, where: str) -> Any:
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace(" - at ", " at ")
        raise BridgeError(
            f"{CONFIG}: {path}: {where}{': ' if where else ''}{problem}. Give the "
            "params/deploy.yaml of the model's own run."
        ) from None
