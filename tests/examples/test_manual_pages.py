"""The examples on the manual's opening pages, which `api.test_documented` does not run."""

import pytest
from api.test_documented import blocks, check_examples

NEEDS = {"index": [], "coming-from": [], "limits": [], "pytorch": ["torch", "jax"]}


@pytest.mark.parametrize("page", NEEDS)
def test_a_pages_examples_hold(page):
    for module in NEEDS[page]:
        pytest.importorskip(module)
    check_examples("\n".join(blocks(page, "pycon")), page)
