"""Neither library needs to be imported before the other, and a plain call defines no operator."""

import pytest

COMPILED_FIRST = """
x = torch.ones(4, requires_grad=True)
function = torch.compile(lambda x: fusefft.dct(x)[0], fullgraph=True, backend="aot_eager")
function(x).backward()
assert torch.allclose(x.grad, torch.full((4,), 2.0))
"""

FUSEFFT_FIRST = """
import sys
import fusefft
fusefft.dct([1.0, 2.0])
assert "torch" not in sys.modules
import torch
with torch.no_grad():
    fusefft.dct(torch.nn.Parameter(torch.ones(4)))
assert not {"fusefft.frameworks.torch.operator", "torch._dynamo"} & sys.modules.keys()
"""


@pytest.mark.parametrize(
    "imports",
    [FUSEFFT_FIRST, pytest.param("import torch, fusefft", marks=pytest.mark.full)],
    ids=["after", "before"],
)
def test_the_first_use_may_be_inside_torch_compile(python, imports):
    python("-c", imports + COMPILED_FIRST)
