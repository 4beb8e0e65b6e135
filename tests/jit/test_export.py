"""Exported libraries, built with CMake and called as a C program would call them."""

import ctypes
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference
from support.programs import Program

import fusefft
from fusefft.cli.main import main
from fusefft.runtime import discovery

X = random_array((6, 40), "c8")


def run(*command, **variables):
    environment = os.environ | variables
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)


@pytest.fixture
def build(need):
    """`build(folder)` builds an export with no warning, and returns where its products lie."""
    need("cmake", shutil.which("cmake") and shutil.which("cc"))

    def build(folder, *options):
        flags = "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
        for words in (
            ["-S", folder, "-B", folder / "b", flags, *options],
            ["--build", folder / "b"],
        ):
            done = run("cmake", *words)
            assert done.returncode == 0, done.stdout + done.stderr
        return folder / "b"

    return build


def assert_example_passes(products, name="t", **variables):
    done = run(products / f"{name}_example", **variables)
    assert done.returncode == 0 and "agrees with the known answer" in done.stdout, done.stdout


class Exported:
    """A library's plan on a device, which takes host arrays and copies them there and back."""

    def __init__(self, products, device):
        self.library, self.device = ctypes.CDLL(str(products / "libt.so")), discovery.find(device)
        self.library.t_error.restype = ctypes.c_char_p
        self.is_opencl = self.device.dialect == "opencl"
        self.queue = ctypes.c_void_p(self.device.queue.int_ptr if self.is_opencl else None)
        self.plan = ctypes.c_void_p()
        assert self.library.t_create(ctypes.byref(self.plan), self.queue) == 0

    def __call__(self, *arguments):
        """Run and check, and return the status's text."""
        arrays = {id(x): x for x in arguments if isinstance(x, np.ndarray)}
        memories = {key: self.device.allocate(x.nbytes) for key, x in arrays.items()}
        for key, x in arrays.items():
            self.device.upload(memories[key].address, x)

        def converted(x):
            if isinstance(x, np.ndarray):
                address = memories[id(x)].address
                return ctypes.c_void_p(address.buffer.int_ptr if self.is_opencl else address)
            return ctypes.c_double(x) if isinstance(x, float) else ctypes.c_int64(x)

        status = self.library.t_run(self.plan, self.queue, *map(converted, arguments))
        status = status or self.library.t_check(self.plan, self.queue)
        for key, x in arrays.items():
            self.device.download(x, memories[key].address)
        return self.library.t_error(status).decode()

    def __del__(self):
        self.library.t_destroy(self.plan)


TAPER = np.hanning(40).astype("f4")


def step(field, total, dt, gain, shift):
    """It has a constant, scalar formulas, a reduction, an integer result and a write."""
    z = np.fft.ifft(np.fft.fft(field * TAPER) * np.exp(-0.5j * dt * TAPER)) * (gain / np.sqrt(dt))
    total += abs(z).sum(0)
    return z, abs(z).argmax(1) + shift


def test_a_fused_function_gives_pythons_bits(device, build, tmp_path):
    total, fused = np.ones(40, "f4"), fusefft.fuse(step, device=device)
    if not discovery.find(device).limits.fp64:
        pytest.skip("the function computes in double precision")
    plan = fusefft.plan(fused, X, total, 0.5, 1j, np.int64(1))
    plan.export(tmp_path, "t")
    # OpenMP may grant fewer threads than were asked for, as inside the caller's parallel region.
    assert_example_passes(products := build(tmp_path), OMP_NUM_THREADS="3", OMP_THREAD_LIMIT="2")

    totals, scalars = [total.copy() for _ in range(3)], (0.3, 2 - 1j, np.int64(7))
    wanted, plain = plan(X, totals[0], *scalars), step(X.astype("c16"), totals[1], *scalars)
    found, library = [np.zeros_like(x) for x in wanted], Exported(products, device)
    assert library(X.copy(), totals[2], 0.3, 2.0, -1.0, 7, *found) == "success"
    for ours, pythons in zip([*found, totals[2]], [*wanted, totals[0]], strict=True):
        assert ours.tobytes() == pythons.tobytes()
    assert_close(found[0], plain[0], "f4")
    assert "overlaps" in library(found[0], total, 0.3, 2.0, -1.0, 7, *found)
    assert "NULL" in library(0, total, 0.3, 2.0, -1.0, 7, *found)


def test_a_plan_in_place_reports_overflow_and_a_bad_scale(device, build, tmp_path):
    x = random_array((64, 4096, 2), "f2")
    pairs = fusefft.Pairs(x.copy())
    fusefft.plan(fusefft.fft, pairs, out=pairs, scale=1.0, device=device).export(tmp_path, "t")
    assert "result0 may be the same as argument0" in (tmp_path / "t.h").read_text()
    library, wanted = Exported(build(tmp_path), device), x.copy()
    fusefft.fft(fusefft.Pairs(wanted), out=fusefft.Pairs(wanted), scale=0.25, device=device)
    apart, together = np.zeros_like(x), x.copy()
    assert "overflowed" in library(x, 1000.0, apart)
    assert library(x, 0.25, apart) == library(together, 0.25, together) == "success"
    assert apart.tobytes() == together.tobytes() == wanted.tobytes()
    assert_close(
        apart.astype("f4").view("c8"), reference("fft", x.astype("f4").view("c8"), axis=1) / 4, "f2"
    )
    assert "does not fit single precision" in library(x, 1e60, apart)


def test_the_example_sees_a_wrong_table(build, tmp_path):
    fusefft.plan(fusefft.fuse(lambda x: np.log(abs(np.fft.fft(x * TAPER)))), X).export(
        tmp_path, "t"
    )
    data, word = tmp_path / "t_data.h", hex(TAPER[20:22].view("u8")[0])
    assert word in data.read_text()
    data.write_text(data.read_text().replace(word, hex(int(word, 16) + 2**14)))  # one part in 1000
    done = run(build(tmp_path, "-Dt_LINKAGE=STATIC", "-Dt_THREADS=OFF") / "t_example")
    assert done.returncode == 1 and "WRONG" in done.stdout


def test_a_cpp_project_links_two_static_libraries(need, build, tmp_path):
    need("cc", shutil.which("c++"))
    for name, function in (("there", fusefft.fft), ("back", fusefft.ifft)):
        fusefft.plan(function, np.empty(3, "c8")).export(tmp_path / name, name)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.16)
        project(user CXX)
        foreach(name there back)
          set(${name}_LINKAGE STATIC)
          add_subdirectory(${name} EXCLUDE_FROM_ALL)
        endforeach()
        add_executable(user user.cpp)
        target_link_libraries(user there back)
    """)
    (tmp_path / "user.cpp").write_text("""
        #include <cstdio>
        #include "back.h"
        #include "there.h"
        int main() {
          float x[19] = {0, 1, 0, 2, 0, 3, 0};  // three rows, each aligned only as a float is
          there_plan *there;
          back_plan *back;
          if (there_create(&there, 0) || back_create(&back, 0)) return 1;
          if (there_run(there, 0, x + 1, x + 7) || back_run(back, 0, x + 7, x + 13)) return 1;
          std::printf("%.4g %.4g %.4g", x[7], x[10], x[17]);
        }
    """)
    products = build(tmp_path)
    assert run(products / "user").stdout == "6 0.866 3" and not list(products.rglob("*.so"))


@pytest.mark.full
def test_a_large_matrix_product_has_a_known_answer(device, build, tmp_path):
    fused = fusefft.fuse(lambda x, bank: abs(np.fft.rfft(x)) @ bank, device=device)
    fusefft.plan(fused, np.empty((2, 2000, 2048), "f4"), np.empty((1025, 200), "f4")).export(
        tmp_path, "t"
    )
    assert_example_passes(build(tmp_path))


FLAGS = [
    "--length 5 12 -b 2 -t 2 -o --otype 4 --ioffset 3 --ooffset 1 2 --scalefactor 0.5",
    "--length 101 -t 3 -b 3 --precision double",
    "--length 30 -t 1 --istride 2 --itype 1 --precision half",
    "--length 65537",
]


@pytest.mark.parametrize(
    "flags", [FLAGS[0], *(pytest.param(x, marks=pytest.mark.full) for x in FLAGS[1:])]
)
def test_the_command_exports_a_transform(flags, device, build, tmp_path):
    assert main(["export", str(tmp_path), "--name", "t", "--device", device, *flags.split()]) == 0
    assert_example_passes(products := build(tmp_path))
    if flags == FLAGS[0]:
        x, real, imag = random_array(123, "f4"), np.zeros(71, "f4"), np.zeros(72, "f4")
        assert Exported(products, device)(x, real, imag) == "success"
        wanted = reference("rfft2", x[3:].reshape(2, 5, 12)).ravel() / 2
        assert_close(real[1:] + 1j * imag[2:], wanted)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_agrees_with_its_known_answer(seed, device, build, tmp_path):
    program = Program(seed)
    x, y = program.arguments
    x = np.flip(np.flip(x).copy()) if seed % 3 == 0 else x
    fusefft.plan(fusefft.fuse(program, device=device), x, y).export(tmp_path, "t")
    assert_example_passes(build(tmp_path))


@pytest.mark.full
def test_a_library_for_any_opencl_driver_takes_negative_strides(need, build, tmp_path):
    need("opencl", importlib.util.find_spec("pyopencl"))
    fusefft.plan(fusefft.fft, X[::-1, ::2], target="opencl-small").export(tmp_path, "t")
    assert_example_passes(build(tmp_path))


def test_an_opencl_library_refuses_another_platform(need, build, tmp_path):
    need("opencl", importlib.util.find_spec("pyopencl"))
    need("rusticl", mesa := os.environ.get("FUSEFFT_TEST_RUSTICL"))
    fusefft.plan(fusefft.fft, X, device="opencl").export(tmp_path, "t")
    variables = {"OCL_ICD_VENDORS": mesa, "RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1"}
    done = run(build(tmp_path) / "t_example", **variables)
    assert done.returncode == 1 and "needs another device" in done.stdout


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_a_library_for_an_absent_nvidia_card_builds(target, need, build, tmp_path):
    need("nvrtc", importlib.util.find_spec("cuda"))
    fusefft.plan(fusefft.fft, X, target=target).export(tmp_path, "t")
    done = run(build(tmp_path) / "t_example")
    assert re.search("not installed|needs another device|agrees", done.stdout), done.stdout


def test_cpp_gets_pythons_bits_on_a_stream_and_in_a_cuda_graph(cupy, build, python):
    if not shutil.which("nvcc"):
        pytest.skip("the CUDA toolkit is not installed")
    done = python(Path(__file__).parents[2] / "examples" / "export" / "compare.py", "--frames", 4)
    assert done.stdout.count("with Python's bits") == 4


def test_a_library_for_hip_builds_and_finds_its_functions(rocm, python, build, tmp_path):
    flags = "--name t --length 64 --target gfx90a"
    python("-m", "fusefft", "export", tmp_path, *flags.split(), LD_LIBRARY_PATH=rocm)
    (runtime := tmp_path / "runtime").mkdir()  # as on a machine that has no development package
    for library in Path(rocm).glob("*.so.*"):
        (runtime / library.name).symlink_to(library)
    done = run(build(tmp_path) / "t_example", LD_LIBRARY_PATH=str(runtime))
    assert re.search("needs another device: .* gfx90a|agrees", done.stdout), done.stdout


def test_the_manuals_c_and_fortran(need, build, tmp_path, monkeypatch):
    need("gfortran", shutil.which("gfortran"))
    page = (Path(__file__).parents[2] / "docs" / "coming-from.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE))
    monkeypatch.chdir(tmp_path)
    exec(blocks["py"], {"np": np, "fusefft": fusefft})
    assert_example_passes(products := build(tmp_path / "radar"), "radar")
    Path("call.c").write_text(blocks["c"])
    Path("call.f90").write_text(blocks["fortran"])
    assert run("cmake", "--install", products, "--prefix", tmp_path).returncode == 0
    done = run("gfortran", "call.f90", "call.c", "-Iinclude", "lib/libradar.so", "-o", "call")
    assert done.returncode == 0, done.stderr
    assert int(run("./call", LD_LIBRARY_PATH=str(products)).stdout, 16) == np.float16(128).view(
        "u2"
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_an_exports_own_files_are_replaced(tmp_path):
    small, large = (fusefft.plan(fusefft.fft, x) for x in (X[0, :2], np.empty(4001, "c8")))
    (tmp_path / "notes.txt").write_text("mine")
    large.export(tmp_path, "t")
    small.export(tmp_path, "t")
    small.export(tmp_path / "new", "t")
    fresh = contents(tmp_path / "new")
    shutil.rmtree(tmp_path / "new")
    assert contents(tmp_path) == {**fresh, "notes.txt": b"mine"}

    with pytest.raises(FileExistsError, match="another name"):
        large.export(tmp_path, "u")
    for name in ("CMakeLists.txt", "fusefft-export.sha256"):
        (tmp_path / name).write_text("edited")
        before = contents(tmp_path)
        with pytest.raises(FileExistsError, match=name):
            large.export(tmp_path, "t")
        assert contents(tmp_path) == before


def test_no_text_of_the_users_becomes_source(tmp_path):
    plan = fusefft.plan(
        fusefft.fuse(lambda **arrays: np.fft.fft(*arrays.values())), **{"my*/text": X}
    )
    plan.export(tmp_path, "t")
    assert not any(b"my*/text" in text for text in contents(tmp_path).values())


@pytest.mark.parametrize("name", ["", "2d", "a-b", "../t", "t\n", "é", "int", "math"])
def test_a_bad_name_is_refused(name, tmp_path, capsys):
    with pytest.raises(ValueError, match="name"):
        fusefft.plan(fusefft.fft, X).export(tmp_path / "t", name)
    assert main(["export", str(tmp_path / "t"), "--name", name, "--length", "8"]) == 2
    assert not any(tmp_path.iterdir())


def test_what_needs_the_host_is_refused(tmp_path):
    with pytest.raises(ValueError, match="waits for the device"):
        fusefft.plan(fusefft.fft, X, out_dtype="complex32", scale="auto").export(tmp_path, "t")
    with pytest.raises(TypeError, match="cannot write mod"):
        fusefft.plan(fusefft.fuse(lambda x, t: x * (t % 2)), X, 0.5).export(tmp_path, "t")
    assert not any(tmp_path.iterdir())
