"""Every public name and signature is a promise. To add one, add its line to public_surface.txt."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

import fusefft


def bare(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return signature.replace(parameters=parameters, return_annotation=signature.empty)


def members(name, value):
    for member in sorted(m for m in dir(value) if not m.startswith("_")):
        found = getattr(value, member)
        yield f"{name}.{member}{bare(found) if callable(found) else ''}"


def surface():
    for name in sorted(fusefft.__all__):
        value = getattr(fusefft, name)
        if isinstance(value, type) and issubclass(value, Exception):
            yield f"{name}({value.__base__.__name__})"
            continue
        yield f"{name}{bare(value)}"
        if isinstance(value, type):
            yield from members(name, value)
    for function, inputs in ((fusefft.fft, 1), (fusefft.fftconvolve, 2)):
        planned = fusefft.plan(function, *[np.ones((0, 1))] * inputs)
        yield f"plan({function.__name__}){bare(planned)}"
        yield from members(f"plan({function.__name__})", planned)


def test_the_surface_is_the_one_that_was_promised():
    promised = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert list(surface()) == promised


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
