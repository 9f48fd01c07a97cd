"""`play` from start to end: look at the game, open its models, run the matches and judge them."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bridge.drift import diagnose
from bridge.errors import BridgeError, listing
from bridge.local_policy import LocalPolicy
from bridge.parity.fixing import write_fix
from bridge.parity.reordering import order_of
from bridge.parity.replay import StartStage
from bridge.playing.game import Game, Role
from bridge.playing.godot_game import GodotGame
from bridge.playing.gym_game import GymGame
from bridge.playing.matches import Earnings, Match, MatchRunner
from bridge.playing.models import has_sidecar, open_for, own_model, scored_roles
from bridge.playing.order_finding import OrderFinder
from bridge.playing.players import Player, PolicyPlayer, neutral_player, random_player
from bridge.playing.report import PlayReport
from bridge.policy import Policy
from bridge.readers.load_arguments import LoadArguments
from bridge.spec.sidecar import sidecar_path
from bridge.traces import OWN_SOURCE, TraceWriter, read_trace

_EPISODES = 20
# Totals that differ by less than this share say nothing about who plays better.
_SAME_PAY = 0.01


@dataclass(frozen=True)
class PlayOptions:
    """The flags of `policy-bridge play`, which docs/play.md describes."""

    ticks: int
    models: Sequence[Path] = ()
    given: LoadArguments = field(default_factory=LoadArguments)
    agents: str | None = None
    seed: int = 0
    sample: bool = False
    min_score: float | None = None
    record: Path | None = None
    reference: Path | None = None
    find_order: bool = False


@contextlib.contextmanager
def open_game(
    name: str, *, scene: str | None = None, window: bool = False, episodes: int | None = None
) -> Iterator[Game]:
    """The Godot project at the path `name`, or else the Gymnasium environment of that id."""
    folder = Path(name).parent if Path(name).name == "project.godot" else Path(name)
    if os.path.isfile(folder / "project.godot"):  # noqa: PTH113 - it never raises
        if episodes:
            raise BridgeError("--episodes is for Gymnasium. For a Godot project, use --ticks.")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            yield GodotGame(folder, Path(scratch), scene, window=window)
    elif scene or window:
        raise BridgeError(
            f"{name}: expected a folder with a project.godot, since --scene and --window are for "
            "Godot, but found none."
        )
    else:
        yield GymGame(name, episodes or _EPISODES)


def play(game: Game, options: PlayOptions, start_stage: StartStage) -> PlayReport:
    """Score the models beside random and neutral play, and do what else `options` asks."""
    with contextlib.ExitStack() as stack:
        return _Evaluation(game, options, start_stage, stack).run()


class _Evaluation:
    """One call of `play`. A candidate is one set of policies to score, one for each role."""

    def __init__(
        self, game: Game, options: PlayOptions, start_stage: StartStage, stack: contextlib.ExitStack
    ) -> None:
        self._game = game
        self._options = options
        self._stack = stack
        self._reference = options.reference and read_trace(options.reference)
        with game.start(options.seed) as session:
            first = [turn.role for turn in session.advance({}, 0) or ()]
        self._roles = scored_roles(list(dict.fromkeys(first)), options.agents)
        self._agents = sum(role in self._roles for role in first)
        self._check_options()
        self._own_policy = functools.cache(self._open_own)
        role = self._roles[0]
        self._candidates = self._open_candidates()
        self._first_name, self._first_policies = next(iter(self._candidates.items()))
        period = role.period or self._first_policies[role].spec.decision_period or role.usual_period
        self._runner = MatchRunner(game, period, self._unscored_player, start_stage)

    def run(self) -> PlayReport:
        options, specs = self._options, {role: p.spec for role, p in self._first_policies.items()}
        baselines = [
            self._match(lambda role: random_player(specs[role], options.seed)),
            self._match(lambda role: neutral_player(specs[role])),
        ]
        trace = options.record
        if self._reference and not trace:
            trace = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "game.npz"
        if options.find_order:
            report = self._report(self._runner.play("playing", baselines))
            self._find_order(report)
            if trace:
                self._play_candidates(trace, [])
        else:
            report = self._report(self._play_candidates(trace, baselines))
            report.notes += self._doubts_about_order(is_good=report.ok)
        if self._reference and trace:
            policy = self._first_policies[self._roles[0]]
            report.drift = diagnose(policy, read_trace(trace), self._reference)
        return report

    def _report(self, results: Sequence[Earnings]) -> PlayReport:
        """From the results of any candidates, then of random play, then of neutral play."""
        if _pays_only_for_time(results):
            results = [earnings.per_episode() for earnings in results]
            self._runner = replace(self._runner, per_episode=True)
        *models, random, neutral = (earnings.score for earnings in results)
        is_episodic = self._game.is_episodic
        return PlayReport(
            unit="per episode" if is_episodic or self._runner.per_episode else "per agent",
            is_episodic=is_episodic,
            agents=len(results[0].rewards),
            ticks=self._options.ticks,
            period=self._runner.period,
            models=dict(zip(self._candidates, models, strict=False)),
            random=random,
            neutral=neutral,
            min_score=self._options.min_score,
            trace=self._options.record,
        )

    def _doubts_about_order(self, *, is_good: bool) -> list[str]:
        return [
            f"The actions of {policy.model.path} were read as {', '.join(order_of(policy.spec))}. "
            "If training had another order, --find-order finds it."
            for policy in self._first_policies.values()
            if isinstance(policy, LocalPolicy) and len(policy.spec.actions) > 1
            if not (is_good and has_sidecar(policy.model))
        ]

    def _check_options(self) -> None:
        options = self._options
        for_one = options.models or options.find_order or options.record or options.reference
        if len(self._roles) > 1 and (for_one or options.given):
            raise BridgeError(
                f"{self._game.name} has agents for several models, "
                f"{listing(role.name for role in self._roles)}. Say which to score with --agents."
            )
        if len(options.models) > 1 and (options.find_order or options.record or options.reference):
            raise BridgeError(
                "--find-order, --record and --reference take one model, got "
                f"{len(options.models)}. Give --model once."
            )
        if options.record and os.path.lexists(options.record):
            raise BridgeError(
                f"--record: {options.record} exists. Remove it, or choose a new name."
            )

    def _open_candidates(self) -> dict[str, dict[Role, Policy]]:
        """One for each --model, or else one that has the game's own models."""
        models, given = self._options.models, self._options.given
        paths = {_label(n, models): {self._roles[0]: model} for n, model in enumerate(models)}
        if not paths:
            own = {role: own_model(self._game, role) for role in self._roles}
            paths[", ".join(map(str, own.values()))] = own
        return {
            name: {role: self._open(role, model, given) for role, model in by_role.items()}
            for name, by_role in paths.items()
        }

    def _open(self, role: Role, model: Path, given: LoadArguments) -> Policy:
        return self._stack.enter_context(open_for(role, model, given))

    def _open_own(self, role: Role) -> Policy:
        return self._open(role, own_model(self._game, role), LoadArguments())

    def _unscored_player(self, role: Role, seed: int) -> Player | None:
        if role in self._roles:
            return None
        return PolicyPlayer(self._own_policy(role), seed if role.samples else None)

    def _samples(self, role: Role) -> bool:
        return self._options.sample or role.samples

    def _match(self, player: Callable[[Role], Player]) -> Match:
        shared = functools.cache(player)
        return Match(lambda _, role: shared(role), self._options.seed, self._options.ticks)

    def _play_candidates(self, trace: Path | None, baselines: Sequence[Match]) -> list[Earnings]:
        with TraceWriter(trace, OWN_SOURCE) if trace else contextlib.nullcontext() as recorder:

            def player(policies: dict[Role, Policy], role: Role) -> Player:
                seed = self._options.seed if self._samples(role) else None
                return PolicyPlayer(policies[role], seed, recorder)

            matches = [self._match(functools.partial(player, e)) for e in self._candidates.values()]
            return self._runner.play("playing", [*matches, *baselines])

    def _find_order(self, report: PlayReport) -> None:
        role, options = self._roles[0], self._options
        policy = self._first_policies[role]
        if not isinstance(policy, LocalPolicy):
            raise BridgeError(
                f"--find-order: expected a model, got the compiled policy {self._first_name}. "
                "Give the model that it came from with --model."
            )
        finder = OrderFinder(
            self._runner, policy, self._agents, options.ticks, options.seed, self._samples(role)
        )
        report.standings = standings = finder.find(report.random)
        order = order_of((standings.winner or policy).spec)
        report.models[self._first_name] = standings.scores[order]
        if standings.winner is None:
            report.notes.append(
                "No order is the clear winner, so nothing was written. More --ticks may part them."
            )
            return
        self._first_policies[role] = standings.winner
        path = sidecar_path(policy.model.path)
        report.sidecar, names = path, ", ".join(order)
        if order == standings.before and path.exists() and not options.given:
            report.notes.append(f"The order in {path} is the best: {names}.")
            return
        spec = standings.winner.spec
        period = spec.decision_period or (None if report.is_episodic else report.period)
        reason = f"`play --find-order` found that the order {names} plays best."
        _, backup = write_fix(policy.model, spec.replace(decision_period=period), reason)
        kept = f" The old one is now {backup}." if backup else ""
        report.notes.append(f"Wrote {path} with the order {names}.{kept}")
        if role.fixes_order:
            report.notes.append(
                "The PolicyBridge node sets an order of its own. Clear that, so that it follows "
                "the sidecar."
            )


def _label(number: int, models: Sequence[Path]) -> str:
    """A model's name in the report, where the same one may be given twice."""
    repeats = models[:number].count(models[number])
    return f"{models[number]} ({repeats + 1})" if repeats else str(models[number])


def _pays_only_for_time(results: Sequence[Earnings]) -> bool:
    """Whether every tick pays the same, as for staying alive. Skill is then episode length."""
    totals = [total for earnings in results for total in earnings.totals]
    is_flat = max(totals) - min(totals) < _SAME_PAY * max(map(abs, totals))
    return is_flat and any(earnings.episodes.max() > 1 for earnings in results)
