"""A normaliser that stayed outside the graph: its file, and its place in a Spec."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from bridge.arrays import Array
from bridge.errors import BridgeError, brief, first_line, listing, warn_user
from bridge.files import decode_text, parse_json, read_bytes
from bridge.models import Model
from bridge.normalizers import normalizer, normalizers_inside, observation_inputs
from bridge.readers.arguments import STATISTICS
from bridge.readers.claims import USUAL_CLIP
from bridge.readers.pickles import Pickled, numbers, read_pickle
from bridge.spec import Input, Normalize, ObservationInput, Spec
from bridge.spec.chains import joined_chain, part_chains

_MAX_BYTES = 2**28
_USUAL_EPSILON = 1e-8
_WHOLE = ""
# `clip_obs` is VecNormalize's name for the clip.
_CLIP_KEYS = ("clip", "clip_obs")
_SETTINGS = (*_CLIP_KEYS, "epsilon")


@dataclass(frozen=True)
class SavedStatistics:
    """Means and standard deviations by observation; the name "" stands for the whole of it.

    Attributes:
        clip: The limit on normalised values: infinite for none, and None if the file is silent.
    """

    moments: Mapping[str, tuple[Array, Array]]
    clip: float | None = None


def read_statistics(path: Path) -> SavedStatistics:
    """An `.npz` or JSON file of `mean` and `var`, or a pickled VecNormalize. No code is run."""
    data = read_bytes(path, limit=_MAX_BYTES)
    try:
        if data.startswith(b"PK"):
            return _from_fields(_npz_fields(data))
        if data.startswith(b"\x80"):
            return _from_fields(_pickled_fields(read_pickle(data)))
        return _from_fields(parse_json(decode_text(data, str(path)), str(path)))
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        raise BridgeError(
            f"{STATISTICS}: {path}: {first_line(error)}. Give an .npz or JSON file with 'mean' and "
            "'var', or the file that VecNormalize.save wrote."
        ) from None


def _npz_fields(data: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            for key in archive.files:
                group, _, field = key.rpartition("/")
                (fields.setdefault(group, {}) if group else fields)[field] = archive[key]
    except Exception as error:  # numpy lets the errors of zipfile, zlib and tokenize through
        raise ValueError(f"the archive is damaged ({first_line(error)})") from None
    return fields


def _pickled_fields(saved: Any) -> Any:
    if not isinstance(saved, Pickled):
        return saved
    wrapper = saved.fields
    if wrapper.get("norm_obs") is False:
        raise ValueError("this VecNormalize has norm_obs off, so the policy needs no statistics")
    if "obs_rms" not in wrapper:
        return wrapper or dict(saved)
    running = wrapper["obs_rms"]
    if isinstance(running, Pickled) and running.fields:
        moments = running.fields
    else:
        moments = {key: getattr(one, "fields", None) for key, one in dict(running).items()}
    return {**moments, **{key: wrapper[key] for key in _SETTINGS if wrapper.get(key) is not None}}


def _from_fields(fields: Any) -> SavedStatistics:
    if not isinstance(fields, dict):
        raise TypeError(f"expected named fields, got {brief(fields)}")
    groups = {k: v for k, v in fields.items() if isinstance(v, dict) and not isinstance(v, Pickled)}
    epsilon = _number(fields, "epsilon") if "epsilon" in fields else _USUAL_EPSILON
    clip = None
    if key := next((key for key in _CLIP_KEYS if key in fields and key not in groups), None):
        clip = math.inf if fields[key] is None else _number(fields, key)
    if not (epsilon >= 0 and (clip is None or clip > 0)):
        raise ValueError(f"expected epsilon from 0 and clip above 0, got {epsilon} and {clip}")
    if not groups or ("mean" in fields and "mean" not in groups):
        groups = {_WHOLE: fields}
    elif inner := [key for group in groups.values() for key in _SETTINGS if key in group]:
        raise ValueError(f"expected one {inner[0]!r} beside the observations, got it inside one")
    return SavedStatistics({name: _moments(group, epsilon) for name, group in groups.items()}, clip)


def _number(fields: Mapping[str, Any], key: str) -> float:
    if (value := numbers(fields[key])).size != 1:
        raise ValueError(f"expected one number in {key!r}, got {value.size}")
    return float(value.item())


def _moments(fields: Mapping[str, Any], epsilon: float) -> tuple[Array, Array]:
    if not {"mean", "var"} <= fields.keys():
        raise ValueError(f"expected 'mean' and 'var', got {listing(fields)}")
    mean, var = numbers(fields["mean"]), numbers(fields["var"])
    if mean.size != var.size:
        raise ValueError(f"expected as many variances as means, got {var.size} and {mean.size}")
    has_spread = (var >= 0) & (var < 1e38) & (var + epsilon > 0)
    is_valid = (np.abs(mean) < 1e38) & has_spread.reshape(mean.shape)
    if not is_valid.all():
        place = int(np.argmin(is_valid))
        raise ValueError(
            f"expected a finite mean and a variance above 0, got {mean.flat[place]} and "
            f"{var.flat[place]} at index {place}"
        )
    return mean, np.sqrt(var + epsilon)


def with_statistics(
    spec: Spec, path: Path, model: Model | None = None, usual_clip: float = USUAL_CLIP
) -> Spec:
    """`spec`, normalising what the game sends by the statistics in `path`."""
    saved = read_statistics(path)
    if model is not None:
        model.files += (path,)
    if inside := normalizers_inside(model, spec):
        warn_user(
            f"{STATISTICS}: the policy already normalises {listing(inside)} by itself, so with "
            f"{path} that is done twice. Leave it out, unless training had two normalisers."
        )
    limit = usual_clip if saved.clip is None else saved.clip
    steps = {
        name: normalizer(*moments, None if math.isinf(limit) else limit)
        for name, moments in saved.moments.items()
    }
    where = f"{STATISTICS}: {path}"
    if _WHOLE in steps and len(spec.observations) == 1 and not _is_widened(spec):
        steps = {spec.observations[0].name: steps[_WHOLE]}
    inputs = _joined(spec, steps[_WHOLE], where) if _WHOLE in steps else _named(spec, steps, where)
    assumed = (
        f"Training clipped normalised observations to {limit:g} either side of 0, as is usual. "
        f"Otherwise add the limit to {path.name} as 'clip', with null or inf for none."
    )
    assumptions = (*spec.assumptions, *([assumed] if saved.clip is None else []))
    return spec.replace(inputs=inputs, assumptions=assumptions)


def _is_widened(spec: Spec) -> bool:
    """Whether the network sees other numbers than the game sends, such as a history of them."""
    seen = sum(joined_chain(spec, p).spaces[-1].size for p in observation_inputs(spec).values())
    return seen != spec.observations[0].space.size


def _named(spec: Spec, steps: Mapping[str, Normalize], where: str) -> tuple[Input, ...]:
    """Statistics by observation. They come before its other steps, as the trainer's wrapper did."""
    spaces = spec.observation_spaces.leaves
    for name, step in steps.items():
        if name not in spaces:
            raise BridgeError(
                f"{where}: expected statistics of the observations {listing(spaces)}, got some of "
                f"{name!r}. Give the observation space of training, and that run's statistics."
            )
        _check_size(step, spaces[name].size, f"the observation {name!r}", where)

    def normalized(port: ObservationInput) -> ObservationInput:
        parts = (
            replace(part, steps=(steps[part.observation], *part.steps))
            if part.observation in steps
            else part
            for part in port.parts
        )
        return replace(port, parts=tuple(parts))

    return tuple(normalized(p) if isinstance(p, ObservationInput) else p for p in spec.inputs)


def _joined(spec: Spec, step: Normalize, where: str) -> tuple[Input, ...]:
    """Statistics of the flat vector that the network takes. Each part gets its own share."""
    port, *others = observation_inputs(spec).values()
    if others:
        raise BridgeError(
            f"{where}: expected statistics for each of {listing(spec.observation_spaces.leaves)}, "
            "got one mean and var for all. Name them 'KEY/mean' and 'KEY/var' in an .npz, or put "
            "each pair under its key in JSON."
        )
    _check_size(step, joined_chain(spec, port).spaces[-1].size, f"the input {port.name!r}", where)
    if port.steps:
        normalized = replace(port, steps=(*port.steps, step))
    else:
        ends = np.cumsum([chain.spaces[-1].size for chain in part_chains(spec, port)])[:-1]
        means, stds = (np.split(np.array(side), ends) for side in (step.mean, step.std))
        parts = (
            replace(part, steps=(*part.steps, normalizer(mean, std, step.clip)))
            for part, mean, std in zip(port.parts, means, stds, strict=True)
        )
        normalized = replace(port, parts=tuple(parts))
    return tuple(normalized if each is port else each for each in spec.inputs)


def _check_size(step: Normalize, size: int, what: str, where: str) -> None:
    if np.size(step.mean) != size:
        raise BridgeError(
            f"{where}: expected {size} means, one for each number of {what}, got "
            f"{np.size(step.mean)}. Give the statistics of this model's own run."
        )
