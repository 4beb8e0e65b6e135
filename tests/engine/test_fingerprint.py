"""The generator's digest follows its code however that is imported, or matches no other."""

import shutil
import zipfile
from pathlib import Path

import fusefft
from fusefft.engine import fingerprint

PRINT = """
import fusefft, numpy
from fusefft.engine.fingerprint import generator_digest
assert ".zip" in fusefft.__file__ and fusefft.fft(numpy.ones(4))[0] == 4
print(generator_digest())
"""


def test_from_a_zip_it_follows_the_files(tmp_path, python):
    def digest(name, addition):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for path in root.rglob("*.*"):
                if path.suffix != ".pyc":
                    text = path.read_text() + addition * (path.name == "butterflies.py")
                    archive.writestr(path.relative_to(root.parent).as_posix(), text)
        return python("-c", PRINT, PYTHONPATH=tmp_path / name).stdout.strip()

    root = Path(fusefft.__file__).parent
    assert digest("same.zip", "") == fingerprint.generator_digest() != digest("new.zip", "# new")


def test_without_readable_files_no_two_digests_are_alike(tmp_path, monkeypatch):
    root = shutil.copytree(Path(fusefft.__file__).parent, tmp_path / "fusefft")
    monkeypatch.setattr(fingerprint, "files", lambda package: root)
    digest = fingerprint.generator_digest.__wrapped__
    assert digest() == digest()
    for path in (root / "codegen").glob("*.py"):  # a frozen program keeps only data files
        path.unlink()
    assert digest() != digest()
