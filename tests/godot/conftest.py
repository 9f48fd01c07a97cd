import shutil

import pytest

from bridge.spec.sidecar import sidecar_path, write_sidecar
from tests.conformance.peer import ScriptedPeer, X
from tests.godot.cases import SERVED
from tests.godot.game import Game, running_game
from tests.support.godot import make_project
from tests.support.servers import serving


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("godot") / "私の game v1.2")


@pytest.fixture(scope="session")
def engine(project):
    # Loops that it built for one test's crowd would stay loaded for all the others.
    with running_game(project, CC="no-compiler") as driver:
        yield driver
    assert "leaked" not in (project / "godot.log").read_text(errors="replace")


@pytest.fixture
def game(engine, project):
    """An empty scene in a Godot that all tests share. No test may cause a script error."""
    scene = Game(engine, project)
    yield scene
    scene.stop()
    assert "SCRIPT ERROR" not in scene.log, scene.log


@pytest.fixture(scope="session")
def models(project):
    """Copies of the served cases inside the project, with sidecars whose decision period is 4."""
    copies = {case: case.copy_to(project / "models") for case in SERVED}
    for copy in copies.values():
        write_sidecar(sidecar_path(copy.model), copy.load().spec.replace(decision_period=4))
    return {case: copy.model for case, copy in copies.items()}


@pytest.fixture(scope="session")
def server(models):
    with serving(*(f"{case}={path}" for case, path in models.items())) as running:
        yield running


@pytest.fixture
def play(game, server):
    """Start the game on one of the real server's policies, with a puppet called `a`."""

    def play(case, **properties):
        game.start(address=server.address, policy_name=case.name, **properties)
        game.add("a", obs=case.part("obs", 0))

    return play


@pytest.fixture
def peer():
    with ScriptedPeer() as running:
        yield running


@pytest.fixture
def echo(game, peer):
    """Start the game on the scripted peer, whose action is 10 plus the steps remembered."""

    def echo(**properties):
        game.start(address=peer.address, **properties)
        game.add("a", obs={X: [10, 10]})

    return echo


@pytest.fixture
def compiled(cli, models, project, request):
    """Compile a copy of a case's model, with any changes to its Spec, and give its path."""

    def compiled(case, **changes):
        folder = project / request.node.name[:80] / case.name
        model = shutil.copytree(models[case].parent, folder) / case.model.name
        if changes:
            write_sidecar(sidecar_path(model), case.load().spec.replace(**changes))
        result = cli("compile", model, "--to", "gdscript", "--no-check")
        assert result.code == 0, result
        return model

    return compiled
