"""`policy-bridge inspect`."""

import itertools
import textwrap
from typing import TYPE_CHECKING, Any

from bridge.cli.options import AsJson, ModelArgument, ModelFlags, with_model_flags
from bridge.cli.output import say, say_json, say_table

if TYPE_CHECKING:
    from bridge.loading import Resolved
    from bridge.spec import NamedSpaces, Spec

# Past this many numbers, like neighbours share a line; --json always has them all.
_MOST_LINES = 48


@with_model_flags
def inspect(
    model: ModelArgument,
    *,
    flags: ModelFlags,
    as_json: AsJson = False,
) -> None:
    """Show a model's exporter and observations, and which numbers become which action."""
    from bridge.loading import resolve

    resolved = resolve(model, flags.read())
    policy = resolved.open()
    obstacle = policy.runner.plain.obstacle
    if as_json:
        say_json(_report(resolved, policy.revision, obstacle))
    else:
        _say_report(resolved, obstacle)


def say_assumptions(spec: "Spec") -> None:
    if spec.assumptions:
        say("\nAssumed, since the files cannot confirm it")
    for assumption in spec.assumptions:
        # Never broken inside a flag or a list of keys, so that they can be copied.
        lines = textwrap.wrap(assumption, 96, break_on_hyphens=False, break_long_words=False)
        say("  - " + "\n    ".join(lines))


def _report(resolved: "Resolved", revision: str, obstacle: str | None) -> dict[str, Any]:
    from bridge.normalizers import normalizers_inside
    from bridge.readers import settings_hint
    from bridge.spec.description import describe
    from bridge.spec.explanation import explain_outputs
    from bridge.spec.sidecar import to_document

    spec, path = resolved.spec, resolved.model.path
    return {
        "model": str(path),
        "exporter": spec.exporter,
        "source": resolved.source,
        **describe(spec, path.stem, revision, normalizers_inside(resolved.model, spec)),
        "free_batch": obstacle is None,
        "numbers": [meaning._asdict() for meaning in explain_outputs(spec)],
        "settings_found": settings_hint(resolved.model, spec),
        "assumptions": spec.assumptions,
        "spec": to_document(spec),
    }


def _say_report(resolved: "Resolved", obstacle: str | None) -> None:
    from bridge.normalizers import normalizers_inside
    from bridge.readers import settings_hint
    from bridge.spec.explanation import explain_observation

    spec = resolved.spec
    periods = [
        *([f"{spec.decision_period} physics ticks"] if spec.decision_period else []),
        *([f"{spec.decision_seconds:g} s"] if spec.decision_seconds else []),
    ]
    temperature = f", at temperature {spec.temperature:g}" if spec.temperature else ""
    facts = {
        "Model": str(resolved.model.path),
        "Exporter": spec.exporter or "not recorded",
        "Spec from": resolved.source,
        "Memory": f"{spec.state_size} numbers for each agent" if spec.state_size else "none",
        "Decides": f"every {', or '.join(periods)}" if periods else "as often as in training",
        "Sampling": spec.sampling_obstacle or f"with a seed{temperature}",
        "Extras": ", ".join(extra.name for extra in spec.extras) or "none",
        "Crowds": f"run in parts, because of {obstacle}" if obstacle else "run all at once",
    }
    for label, fact in facts.items():
        say(f"{label + ':':<11}{fact}")
    say("\nObservations")
    say_table(
        ("name", "space", "goes to"),
        ((o.name, str(o.space), explain_observation(spec, o.name)) for o in spec.observations),
    )
    for entry in spec.feedback:
        route = explain_observation(spec, entry.name)
        say(
            f"  The policy itself keeps {entry.name}, its last {', '.join(entry.actions)}: {route}."
        )
    if normalized := normalizers_inside(resolved.model, spec):
        say(f"  Send raw values: the policy itself normalises {', '.join(normalized)}.")
    _say_labels(spec.observation_spaces)
    say("\nActions")
    masks, needs = spec.mask_sizes, {k: f", {need}" for k, need in spec.mask_needs.items()}
    say_table(
        ("name", "space", "mask"),
        (
            (
                a.name,
                str(a.space),
                f"{masks[a.name]} wide{needs.get(a.name, '')}" if a.name in masks else "none",
            )
            for a in spec.actions
        ),
    )
    _say_labels(spec.action_spaces)
    say("\nWhat each number is")
    say_table(("number", "action", "role", "rule"), _number_lines(spec))
    say_assumptions(spec)
    if hint := settings_hint(resolved.model, spec):
        say(f"\nnote: {hint}")


def _say_labels(spaces: "NamedSpaces") -> None:
    from bridge.spec.labels import labels_of

    for name, space in spaces.leaves.items():
        if labels_of(space):
            say(f"  The entries of {name}: {','.join(labels_of(space))}")


def _number_lines(spec: "Spec") -> list[tuple[str, str, str, str]]:
    from bridge.spec.explanation import explain_outputs

    meanings = explain_outputs(spec)
    runs = [[meaning] for meaning in meanings]
    if len(meanings) > _MOST_LINES:
        alike = itertools.groupby(meanings, lambda m: (m.output, m.action, m.rule))
        runs = [list(run) for _, run in alike]
    lines = []
    for first, *rest in runs:
        columns = f"{first.column}..{rest[-1].column}" if rest else str(first.column)
        role = f"{first.role} ... {rest[-1].role}" if rest and first.action else first.role
        lines.append((f"{first.output}[{columns}]", first.action or "", role, first.rule))
    return lines
