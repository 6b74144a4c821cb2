"""The last release of this project, from its history, for benchmarks to be held against."""

import compileall
import subprocess
from pathlib import Path

COMMIT = "14b2d10713f3bd01a2d6656199d064681161e819"
ROOT = Path(__file__).resolve().parents[1]


def unpacked(folder: Path) -> Path:
    """The root of its tree, in `folder`. To run it, put its `harness` on PYTHONPATH."""
    tree, archive = folder / "last-release", folder / "last-release.tar"
    subprocess.run(["git", "archive", f"--output={archive}", COMMIT], cwd=ROOT, check=True)
    tree.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", tree], check=True)
    compileall.compile_dir(tree / "harness", quiet=1)
    return tree
