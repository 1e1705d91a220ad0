"""Tests here may patch how a model is planned, so none sees what another left remembered."""

import pytest

from xpusim.runner.models import forget_models


@pytest.fixture(autouse=True)
def _nothing_remembered(request):
    is_patched = "monkeypatch" in request.fixturenames
    if is_patched:
        forget_models()
    yield
    if is_patched:
        forget_models()
