import pytest

from tests.support import dotnet


@pytest.fixture(scope="session")
def harness(tmp_path_factory):
    return dotnet.harness(tmp_path_factory.getbasetemp())
