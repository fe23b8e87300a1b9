"""No function is too complex to read."""

from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
LIMIT = 20


@pytest.mark.parametrize("folder", ["pcmk_restart", "ansible", "lab", "packaging"])
def test_no_function_has_a_cyclomatic_complexity_above_the_limit(folder):
    from radon.complexity import add_inner_blocks, cc_visit
    from radon.visitors import Function

    complexities = {
        f"{path.relative_to(CHECKOUT)}:{block.lineno} {block.name}": block.complexity
        for path in (CHECKOUT / folder).rglob("*.py")
        for block in add_inner_blocks(cc_visit(path.read_text()))
        if isinstance(block, Function)
    }

    assert complexities
    assert {name: found for name, found in complexities.items() if found > LIMIT} == {}
