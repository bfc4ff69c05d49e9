import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_promise_names_a_test_that_exists():
    named = re.findall(r"`(\S+)::(\w+)`", (TESTS.parent / "docs/promises.md").read_text())
    assert named
    assert [name for file, name in named if f"def {name}(" not in (TESTS / file).read_text()] == []
