"""Export a radar's job and a 512 x 512 transform, and call both from Python and from C++.

`caller.cpp` fails unless it gets Python's bits. This needs CuPy, CMake and the CUDA toolkit.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import cupy as cp
import numpy as np

import fusefft


@fusefft.fuse
def range_doppler(counts, slow, fast):
    """Turn frames, chirps, antennas and samples of int16 pairs into spectra."""
    echoes = counts.astype(np.float32).view(np.complex64)[..., 0]
    return np.fft.fft2(echoes * (slow * fast), axes=(1, 3))


def prepare(folder, frames):
    """Write the libraries, the inputs and the results. Return the calls, with counts of runs."""
    noise, window = cp.random.default_rng(0), cp.hanning(128).astype(cp.float32)
    arrays = {
        "counts": noise.integers(-2048, 2048, (frames, 128, 12, 128, 2)).astype(cp.int16),
        "slow": window.reshape(128, 1, 1),
        "fast": window,
        "pixels": noise.random((512, 1024), cp.float32).view(cp.complex64),
    }
    *inputs, pixels = arrays.values()
    radar, image = fusefft.plan(range_doppler, *inputs), fusefft.plan(fusefft.fft2, pixels)
    radar.export(folder / "radar", "radar")
    image.export(folder / "image", "image")

    maps, spectrum = radar(*inputs), image(pixels)
    for name, array in {**arrays, "radar.result": maps, "image.result": spectrum}.items():
        array.get().tofile(folder / name)
    here, build = Path(__file__).parent, folder / "build"
    options = f"-DEXPORTS={folder}", "-DCMAKE_BUILD_TYPE=Release"
    for words in (["-S", here, "-B", build, *options], ["--build", build]):
        subprocess.run(["cmake", *words], check=True, stdout=subprocess.DEVNULL)
    return {
        "radar": (50, lambda: radar(*inputs, out=maps)),
        "image": (2000, lambda: image(pixels, out=spectrum)),
    }


def seconds(runs, call):
    start = time.perf_counter()
    for _ in range(runs):
        call()
    cp.cuda.get_current_stream().synchronize()
    return (time.perf_counter() - start) / runs


def compare(folder, calls):
    with cp.cuda.Stream():
        for name, (runs, call) in calls.items():
            least = min(seconds(runs, call) for _ in range(7))
            print(f"{name} from Python: {least * 1e6:.1f} us", flush=True)
    subprocess.run([folder / "build" / "caller"], cwd=folder, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=300, help="of the radar")
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), prepare(Path(folder), parser.parse_args().frames))
