"""What only a mock driver can show. test_mock_drivers.py runs this in a process of its own."""

import ctypes

import pytest
from test_accelerators import DATA, filled, mirror

from fusefft.arrays.operands import operand_of
from fusefft.checks import device_buffers
from fusefft.errors import DeviceError
from fusefft.runtime import discovery


@pytest.fixture
def gpu(accelerator):
    return discovery.find(accelerator)


@pytest.fixture
def mock(gpu):
    return ctypes.CDLL("libcuda.so.1" if gpu.dialect == "cuda" else "libamdhip64.so")


@pytest.mark.parametrize("context", [0, 1, 2])
def test_the_current_device_is_left_as_it_was(gpu, mock, context):
    mock.cuCtxSetCurrent(context or gpu.dialect == "hip")
    x, after = filled(gpu, DATA), ctypes.c_int64()
    mirror(gpu)(4, [x.address, 1.0, 0, x.address], None)
    mock.cuCtxGetCurrent(ctypes.byref(after))
    assert after.value == (context or gpu.dialect == "hip")


@pytest.mark.parametrize("stream", [None, 0, 0x7F0012345678])
def test_a_launch_goes_to_its_stream(gpu, mock, stream):
    x = filled(gpu, DATA)
    mirror(gpu)(4, [x.address, 1.0, 0, x.address], stream)
    assert ctypes.c_uint64.in_dll(mock, "mock_stream").value == (stream or 0)


def test_memory_and_modules_are_given_back(gpu, mock):
    allocations = ctypes.c_int.in_dll(mock, "mock_allocations")
    before = allocations.value
    for number in range(200):
        x = filled(gpu, DATA, stream=0 if number % 2 else None)
        mirror(gpu)(4, [x.address, 1.0, 0, x.address], None)
    assert allocations.value == before + 1
    assert ctypes.c_int.in_dll(mock, "mock_modules").value == 0


def test_a_path_to_a_peer_is_opened_once(gpu, mock):
    peer = discovery.find(f"{gpu.dialect}:0")
    assert gpu.reach(peer) and gpu.reach(peer) and gpu.reach(gpu)
    assert ctypes.c_int.in_dll(mock, "mock_paths").value == 1


def test_the_checks_can_make_arrays_without_cupy(gpu, monkeypatch):
    monkeypatch.setattr(device_buffers, "is_installed", lambda package: False)
    block = device_buffers.DeviceBuffer(gpu, 4096)
    operand = operand_of(block.view((3, 5), "complex64", (160, 16), 8), is_written=True)
    assert operand.spec.device is gpu and operand.addresses == (block.address + 8,)
    assert (operand.spec.layout.shape, operand.spec.layout.strides) == ((3, 5), (40, 4))


def test_a_wrecked_context_says_so(gpu):
    """It comes last: nothing works afterwards, and even so the exit must be silent."""
    x = filled(gpu, DATA)
    mirror(gpu)(4, [0, 1.0, 0, x.address], None)
    with pytest.raises(DeviceError, match=r"wrecked by an earlier kernel|IllegalAddress"):
        gpu.zero(x.address, 4)
