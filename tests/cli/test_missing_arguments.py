"""A command with no argument says which one it needs."""

import pytest


@pytest.mark.parametrize("command", ["run", "estimate", "report", "compare", "sweep", "examples"])
def test_a_missing_argument_is_named(xpusim, command):
    outcome = xpusim(command)
    assert outcome.status == 2
    assert "Missing argument" in outcome.err
    assert "Traceback" not in outcome.err
