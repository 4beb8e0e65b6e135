"""Names find devices, and a name that finds none says what there is."""

from types import SimpleNamespace

import pytest

from fusefft.errors import DeviceError
from fusefft.runtime import discovery


class Listed(SimpleNamespace):
    def __str__(self):
        return self.name


MACHINE = {
    "cpu": [Listed(name="cpu", model="a processor")],
    "hip": [Listed(name=f"hip:{number}", model="Radeon", is_gpu=True) for number in range(2)],
    "opencl": [
        Listed(name="opencl:0.0", model="Oclgrind Simulator (Oclgrind)", is_simulator=True),
        Listed(name="opencl:1.0", model="pthread (Portable Computing Language)"),
        Listed(name="opencl:2.0", model="Arc A770 (Intel)", is_gpu=True),
    ],
}


@pytest.fixture
def machine(monkeypatch):
    def devices_of(back_end):
        if back_end not in present:
            raise DeviceError(f"install fusefft[{back_end}]")
        return present[back_end]

    present = dict(MACHINE)
    monkeypatch.setattr(discovery, "devices_of", devices_of)
    monkeypatch.setattr(discovery, "_find", discovery._find.__wrapped__)
    return present


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("cpu", "cpu"),
        ("gpu", "hip:0"),
        ("hip", "hip:0"),
        ("hip:1", "hip:1"),
        ("opencl", "opencl:2.0"),
        ("opencl:0.0", "opencl:0.0"),
        ("opencl:portable", "opencl:1.0"),
        ("opencl:770", "opencl:2.0"),
    ],
)
def test_a_name_finds(machine, name, found):
    assert str(discovery.find(name)) == found


@pytest.mark.parametrize(
    "name", ["", "cuda", "hip:2", "hip:", "cpu:1", "opencl:1.1", "os", "opencl:1"]
)
def test_no_match_lists_what_there_is_and_what_to_install(machine, name):
    with pytest.raises(DeviceError, match=r"There is cpu .*opencl:2\.0 .*install fusefft\[cuda\]"):
        discovery.find(name)


def test_without_a_gpu_the_best_is_the_cpu_but_gpu_is_an_error(machine):
    machine.update(hip=[], opencl=MACHINE["opencl"][:2])
    assert (str(discovery.best()), str(discovery.find("opencl"))) == ("cpu", "opencl:1.0")
    with pytest.raises(DeviceError):
        discovery.find("gpu")


def test_a_device_is_always_one_object(device):
    found = discovery.find(device)
    assert discovery.find(found) is found and any(d is found for d in discovery.devices())
    with pytest.raises(TypeError, match="must be a name"):
        discovery.find(0)


def test_a_queue_finds_its_own_context(new_opencl):
    from fusefft.runtime.opencl import device_for_queue

    listed = discovery.find(str(new_opencl))
    assert device_for_queue(listed.new_stream()) is listed is not new_opencl
    assert device_for_queue(new_opencl.new_stream()) is new_opencl


def test_an_opencl_binary_comes_back_from_the_disk_cache(new_opencl, monkeypatch, tmp_path):
    from test_accelerators import OPENCL, test_arguments_and_offsets_reach_the_kernel

    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("fusefft.runtime.opencl._BUILT_FROM_SOURCE", ())
    assert new_opencl.compile(OPENCL).code != OPENCL.encode()
    new_opencl._compile = None
    test_arguments_and_offsets_reach_the_kernel(new_opencl)


def test_a_driver_that_cannot_compile_is_passed_over(machine):
    broken = Listed(name="opencl:3.0", model="Old", is_gpu=True, compiler_failure="unknown target")
    machine.update(hip=[], opencl=[broken, MACHINE["opencl"][1]])
    assert (str(discovery.best()), str(discovery.find("opencl"))) == ("cpu", "opencl:1.0")
    assert discovery.find("opencl:3.0") is discovery.find("gpu") is broken


def test_a_real_driver_that_cannot_compile_says_why(new_opencl, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path))
    new_opencl._options = b"-Dnothing=("
    assert "refused a kernel" in discovery.compiler_failure(new_opencl)
    assert discovery.compiler_failure(discovery.find(str(new_opencl))) == ""


def test_kernels_build_without_pyopencls_private_names(new_opencl, monkeypatch):
    from test_accelerators import test_arguments_and_offsets_reach_the_kernel

    monkeypatch.setattr("fusefft.runtime.pyopencl_internals._BareProgram", None)
    test_arguments_and_offsets_reach_the_kernel(new_opencl)
