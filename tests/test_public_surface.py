"""Every public name and signature is a promise. To add one, add its line to public_surface.txt."""

import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

import fusefft
from fusefft.graph.dtypes import BY_NAME
from fusefft.runtime import discovery
from fusefft.sharded.device_array import DeviceArray


def bare(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return signature.replace(parameters=parameters, return_annotation=signature.empty)


def members(name, value):
    for member in sorted(m for m in dir(value) if m[0] != "_" and not hasattr(Exception, m)):
        found = getattr(value, member)
        yield f"{name}.{member}{bare(found) if callable(found) else ''}"


def examples():
    """An object of each class that a user can come to hold."""
    x = np.ones((0, 2))
    xd = fusefft.distribute(x)
    return {
        "Brick": xd.bricks[0],
        "DistributedArray": xd,
        "Pairs": fusefft.Pairs(x),
        "Planar": fusefft.Planar(x, x),
        "Table": fusefft.Table(x),
        "DeviceError": fusefft.DeviceError(),
        "RangeError": fusefft.RangeError("", 1.0, 1.0),
        "plan(fft)": fusefft.plan(fusefft.fft, x),
        "plan(fftconvolve)": fusefft.plan(fusefft.fftconvolve, x, x),
        "fuse(function)": fusefft.fuse(lambda x: x),
        "plan(fused)": fusefft.plan(fusefft.fuse(lambda x: x), x),
        "plan(distributed)": fusefft.plan(fusefft.fft, xd),
        "brick on a GPU": DeviceArray((1,), BY_NAME["float32"], discovery.find("cpu")),
    }


def surface():
    for name in sorted(fusefft.__all__):
        value = getattr(fusefft, name)
        is_error = isinstance(value, type) and issubclass(value, Exception)
        yield f"{name}({value.__base__.__name__})" if is_error else f"{name}{bare(value)}"
    for name in sorted(fusefft.signal.__all__):
        yield f"signal.{name}{bare(getattr(fusefft.signal, name))}"
    for name, value in examples().items():
        if callable(value):
            yield f"{name}{bare(value)}"
        yield from members(name, value)
    files = Path(fusefft.__file__).parent.rglob("*.py")
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    yield from (f"${name}" for name in sorted(set(re.findall(r'"(FUSEFFT_\w+)"', source))))


def test_the_surface_is_the_one_that_was_promised():
    promised = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert list(surface()) == promised


def test_a_device_is_its_name_and_no_more():
    assert {type(device) for device in fusefft.devices()} == {str}


def test_nothing_else_looks_public():
    names = [n for n, value in vars(fusefft).items() if n[0] != "_" and not inspect.ismodule(value)]
    assert sorted(names) == sorted(fusefft.__all__)


@pytest.mark.parametrize("name", sorted(set(fusefft.__all__) & set(scipy.fft.__all__)))
def test_a_signature_begins_as_scipys(name):
    ours, theirs = (list(bare(getattr(m, name)).parameters.values()) for m in (fusefft, scipy.fft))
    assert [(p.name, p.default) for p in ours[: len(theirs)]] == [
        (p.name, p.default) for p in theirs
    ]
    assert all(mine.kind <= other.kind for mine, other in zip(ours, theirs, strict=False))
    assert all(p.kind is p.KEYWORD_ONLY for p in ours[len(theirs) :])


@pytest.mark.parametrize(
    ("name", "module"), [("Pairs", "api.views"), ("Brick", "api.distributed.arrays")]
)
def test_what_the_first_release_pickled_still_loads(name, module, python, tmp_path):
    array = np.arange(4.0).reshape(2, 2)
    value = fusefft.Pairs(array) if name == "Pairs" else fusefft.Brick((0, 0), array)
    pickled = pickle.dumps(value, protocol=2)
    old = pickled.replace(f"cfusefft\n{name}\n".encode(), f"cfusefft.{module}\n{name}\n".encode())
    assert old != pickled
    (tmp_path / "old").write_bytes(old)
    script = "import pickle, sys; v = pickle.load(open(sys.argv[1], 'rb')); print(v.array.sum())"
    assert python("-c", script, tmp_path / "old").stdout == "6.0\n"
