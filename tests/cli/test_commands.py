"""The commands, as a user calls them."""

import importlib.util
import json
import os
import re
import shlex

import numpy as np
import pytest
import scipy.fft
import skimage

from fusefft.cli.main import main


@pytest.fixture
def fusefft(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as exit_:
            status = exit_.code
        return status, *capsys.readouterr()

    return run


def relative_error(result, wanted):
    assert result.shape == wanted.shape
    return np.linalg.norm(result - wanted) / np.linalg.norm(wanted)


def test_devices(fusefft, device):
    status, listing, _ = fusefft("devices --json")
    assert status == 0 and device in [each["name"] for each in json.loads(listing)]
    assert re.search(rf"^{device} ", fusefft(f"devices --device {device}")[1], re.MULTILINE)


def test_the_module_is_the_command(python):
    assert json.loads(python("-m", "fusefft", "devices", "--json").stdout)[0]["name"] == "cpu"


def test_the_version(fusefft):
    status, text, _ = fusefft("--version")
    assert status == 0 and text.startswith("fusefft")


def test_a_photograph_agrees_with_scipy(fusefft, device):
    photograph = skimage.data.coins()  # 303 by 384 bytes, and 303 is 3 times a prime
    np.save("in.npy", photograph)
    assert fusefft(f"transform in.npy out.npy --device {device}")[0] == 0
    result = np.load("out.npy")
    assert result.dtype == np.complex128
    assert relative_error(result, scipy.fft.fftn(photograph.astype(np.longdouble))) < 1e-15


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        (
            "--function rfft2 --axes 0 1 --norm ortho",
            lambda x: np.fft.rfft2(x, None, (0, 1), "ortho"),
        ),
        ("--function ifft --axes -2 --lengths 64", lambda x: np.fft.ifft(x, 64, -2)),
        ("--function dctn --type 3 --axes 1", lambda x: scipy.fft.dctn(x, 3, axes=1)),
    ],
)
def test_function_axes_and_norm(fusefft, flags, wanted):
    colours = np.asfortranarray(skimage.data.astronaut()[:40, :50], ">f4")
    np.save("in.npy", colours)
    assert fusefft(f"transform in.npy out --device cpu {flags}")[0] == 0
    assert relative_error(np.load("out"), wanted(colours.astype(float))) < 4e-7


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("transform missing.npy out.npy", "missing.npy"),
        ("transform text.npy out.npy", "text.npy is not a readable .npy file"),
        ("transform empty.npy out.npy", "empty.npy is not a readable .npy file"),
        ("transform cut.npy out.npy", "cut.npy is not a readable .npy file"),
        ("transform objects.npy out.npy", "objects.npy is not a readable .npy file"),
        ("transform words.npy out.npy", "dtype str96 is not supported"),
        ("transform in.npy nowhere/out.npy", "nowhere is not a folder"),
        ("transform in.npy .", "directory"),
        ("transform in.npy out.npy --axes 2", "axes"),
        ("transform in.npy out.npy --function fft --axes 2", r"shape \(4, 6\)"),
        ("transform in.npy out.npy --function fft --axes 0 1", "fft has one axis"),
        ("transform in.npy out.npy --lengths 0", "invalid number of data points"),
        ("transform in.npy out.npy --function fft --lengths 999999999999", "bytes"),
        ("transform in.npy out.npy --function fft --lengths 9999999999999999999999", "at most"),
        ("transform in.npy out.npy --function dct --type 1 --lengths 1", "at least 2 points"),
        ("transform complex.npy out.npy --function rfft2", "must be a real sequence"),
        (f"transform in.npy {'long' * 100}", "too long"),
        ("transform in.npy out.npy --func fft", "unrecognized"),
        ("transform in.npy out.npy --type 2", "--type is for a DCT"),
        ("transform in.npy out.npy --norm unit", "invalid choice"),
        ("transform in.npy out.npy --function plan", "invalid choice"),
        *[
            (f"{command} --device cuda:99", "no device matches 'cuda:99'. There is cpu")
            for command in ("devices", "verify", "bench", "doctor", "demo", "explain --length 8")
        ],
        ("verify --token complex_sideways", "bad token"),
        ("verify --token complex_forward_len_8_single_op_batch_1 -b 2", "leave out --batchSize"),
        ("verify --length 0", "at least 1"),
        ("verify --length 8 -t 7", "not one of"),
        ("verify --length 8 --itype 2", "cannot have the type R"),
        ("verify --length 8 --level full", "--level does not go with one transform"),
        ("verify --length 8 --scalefactor nan", "finite"),
        ("verify --length 8 --scalefactor 1e-45", "with a magnitude from"),
        (f"verify --length 8 --istride {2**62}", "fewer than 2.63 bytes"),
        ("verify --length 8 -o --ostride 0", "overlap"),
        ("verify --istride 2", "--istride needs --length"),
        ("verify --plot errors.txt", "must end in"),
        (
            "verify --token complex_forward_len_8_single_op_batch_1"
            "_ifield_brick_lower_0_0_upper_1_5_stride_5_1_dev_0",
            "gap|cover",
        ),
        ("bench --length 8 -o --ostride 0", "overlap"),
        ("bench --ranks 2 --length 8", "its own cases"),
        ("bench --ranks 2 --threads 2", "--threads does not go with --ranks"),
        ("bench --report text.npy --family pow2", "--family does not go with --report"),
        ("bench --seed 3", "any suite but random"),
        ("bench --length 8 --chart chart.png", "needs --compare"),
        ("bench --token dst1_len_8_single_op_batch_1", "does not take the kind dst1"),
        ("bench --token complex_forward_len_8_single_op_batch_1_multigpu_2", "one device only"),
        ("bench --kind c2c c2x", "no kind 'c2x'"),
        ("bench --family square", "no family 'square'"),
        ("bench --lengths 3x3x3x3", "no case matches"),
        ("bench --report text.npy", "not a result file"),
        ("bench --cases text.npy", "no column"),
        (f"explain --length {2**40 - 1} --device cpu", "--target plans for any size"),
        ("explain", "describe a transform"),
        ("explain --length 8 --target sm_1", "invalid choice"),
        ("explain --length 8 --target opencl-small --precision double", "no double precision"),
    ],
)
def test_a_wrong_call_gives_one_line_and_writes_nothing(fusefft, tmp_path, line, cause):
    np.save("in.npy", np.ones((4, 6)))
    np.save("complex.npy", np.ones((4, 6), complex))
    np.save("objects.npy", np.array([{}]))
    np.save("words.npy", np.array(["one", "two"]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "in.npy").read_bytes()[:-8])
    (tmp_path / "text.npy").write_text("1,2\n3,4\n")
    (tmp_path / "empty.npy").touch()
    (tmp_path / "out.npy").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, output, errors = fusefft(line)
    assert (status, output, errors.count("\n")) == (2, "", 1), errors
    assert re.search(cause, errors)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("error", [TypeError, ValueError, IndexError])
@pytest.mark.parametrize("line", ["transform in.npy out.npy", "explain --length 31 29"])
def test_a_fault_of_the_library_is_no_wrong_call(fusefft, monkeypatch, error, line):
    def build(*arguments, **options):
        raise error("planted")

    monkeypatch.setattr("fusefft.engine.build.build", build)
    np.save("in.npy", np.ones((31, 29, 2)))
    status, _, errors = fusefft(f"{line} --device cpu")
    assert status == 70 and f"{error.__name__}: planted" in errors and "Traceback" in errors


def test_a_read_only_output_is_not_replaced(fusefft, monkeypatch):
    np.save("in.npy", np.ones(4))
    monkeypatch.setattr(os, "access", lambda path, mode: path.is_dir())  # root may write all
    status, _, errors = fusefft("transform in.npy in.npy")
    assert status == 2 and "in.npy is read-only" in errors


def test_an_output_that_is_a_link_stays_one(fusefft, tmp_path):
    np.save("in.npy", np.ones(4))
    (tmp_path / "link.npy").symlink_to("out.npy")
    assert fusefft("transform in.npy link.npy --device cpu")[0] == 0
    assert np.load("out.npy").tolist() == [4, 0, 0, 0]


@pytest.mark.skipif(os.name == "nt", reason="files have no modes here")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_output_that_is_replaced_keeps_its_mode(fusefft, tmp_path, mode):
    np.save("in.npy", np.ones(4))
    (tmp_path / "in.npy").chmod(mode)
    assert fusefft("transform in.npy in.npy --device cpu")[0] == 0
    assert (tmp_path / "in.npy").stat().st_mode & 0o777 == mode
    assert np.load("in.npy").tolist() == [4, 0, 0, 0]


def test_a_failed_write_leaves_nothing(fusefft, tmp_path, monkeypatch):
    def fill_the_disk(path, array):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    np.save("in.npy", np.ones(4))
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert fusefft("transform in.npy out.npy --device cpu")[0] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]


def test_the_demo_finds_its_targets_and_draws_them(fusefft, device):
    status, report, _ = fusefft(f"demo --device {device}")
    assert status == 0 and re.search(r"209\.50 +\+9\.75", report)
    picture = skimage.io.imread("range-doppler.png")
    assert picture.shape == (512, 1024, 3)
    row, column = np.unravel_index(picture.sum(axis=-1).argmax(), (512, 1024))
    assert abs(row - (255 + 12.3 / 0.15)) <= 1 and abs(column - 23.1 / 0.25) <= 1


@pytest.mark.parametrize(
    ("place", "word"),
    [("--target sm_90", "__global__"), ("--target gfx90a", "_Float16"), ("--device cpu", "define")],
)
def test_explain(fusefft, place, word):
    line = f"explain --token real_forward_len_4096_half_ip_batch_9_CB_scale {place}"
    status, text, _ = fusefft(line)
    assert status == 0 and "pass 1" in text and "pass 2" not in text and word not in text
    assert word in fusefft(f"{line} --source")[1]


def test_explain_shows_what_a_plan_would_run(fusefft):
    import fusefft as library

    x = np.empty((3, 48, 20), np.complex64)
    plan = library.plan(library.fft2, x, out=x, device="cpu")
    text = fusefft("explain --length 48 20 -b 3 --device cpu --source")[1]
    assert plan.explain() in text and all(source in text for source in plan.sources())


def test_bench_of_one_transform(fusefft):
    line = "bench --device cpu --length 30 32 -t 2 -b 8 --milliseconds 1 --json"
    (alone,) = json.loads(fusefft(line)[1])["measurements"]
    assert alone["gflops"] == pytest.approx(2.5 * 8 * 960 * np.log2(960) / alone["seconds"] / 1e9)
    compared = json.loads(fusefft(f"{line} --compare")[1])["measurements"]
    assert [row["library"] for row in compared[:2]] == ["fusefft", "scipy"]
    assert "GFLOP/s" in fusefft(line.removesuffix("--json"))[1]


def test_bench_on_ranks(fusefft, need, monkeypatch):
    need("mpi", importlib.util.find_spec("mpi4py"))
    monkeypatch.setattr("fusefft.checks.benchmark.ranks.POINTS", (16,))
    status, text, _ = fusefft("bench --ranks 2 -N 1")
    assert status == 0 and "2 ranks" in text and "2 cases" in text
