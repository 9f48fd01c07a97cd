"""The C# library's driver is tests/dotnet/Harness/Driver.cs."""

from tests.support import dotnet

MARKER = "dotnet"


def command(folder):
    return [dotnet.dotnet(), dotnet.harness(folder.parent), "drive"]
