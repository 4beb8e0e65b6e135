"""The examples in the public docstrings and in the manual.

A `pycon` block is a doctest. A `python` block needs a GPU and CuPy, and asserts for itself.
"""

import doctest
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import fusefft

PAGES = ["index", "transforms", "arrays", "plans", "callbacks", "half-precision", "filters"]
PAGES += ["signal"]
PAGES += ["distributed", "pytorch", "coming-from", "limits", "tutorial", "fuse", "jax"]
PAGES += ["torch-models"]
DOCUMENTED = [*fusefft.__all__, "DistributedArray.empty", "DistributedArray.gather"]
DOCUMENTED += [f"signal.{name}" for name in fusefft.signal.__all__]


def blocks(page, language):
    text = (Path(__file__).parents[1] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def check_examples(text, name, **known):
    examples = doctest.DocTestParser().get_doctest(text, known, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples, clear_globs=False)
    assert attempted and not failed


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_public_name_has_examples_that_hold(name):
    check_examples(attrgetter(name)(fusefft).__doc__, name, np=np, fusefft=fusefft)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_hold(page):
    if page in ("pytorch", "torch-models", "jax"):
        pytest.importorskip("jax" if page == "jax" else "torch")
    check_examples("\n".join(blocks(page, "pycon")), page)


@pytest.mark.parametrize("page", ["arrays", "tutorial"])
def test_a_pages_examples_hold_on_a_gpu(page, request):
    (block,) = blocks(page, "python")  # before the skip, so that a lost example fails anywhere
    request.getfixturevalue("cupy")
    exec(block, {"fusefft": fusefft})
