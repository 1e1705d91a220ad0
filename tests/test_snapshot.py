"""Reports recorded from xpusim itself, so that any change to them shows in review.

For a change that you mean, run `python tests/support/snapshot.py`.
"""

import json

import pytest
import snapshot


@pytest.mark.parametrize("group", snapshot.GROUPS, ids=lambda group: group.__name__)
def test_reports_are_as_recorded(group, request):
    if group is snapshot.measurements:
        request.getfixturevalue("shared")
    assert snapshot.summaries(group) == json.loads(snapshot.FILE.read_text())[group.__name__]
