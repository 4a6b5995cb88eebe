"""The checkout's wheel, installed in a new environment that borrows its dependencies from this one."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


def succeed(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=1800, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


class Installation:
    def __init__(self, folder):
        self.bin = folder / "bin"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        venv.create(folder, symlinks=True)
        succeed(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
        pip = sys.executable, "-m", "pip", "--python", self.bin / "python"
        succeed(*pip, "install", "--no-deps", "--no-index", "--no-compile", *folder.glob("*.whl"))
        # The .pth files of a folder that is named in one are not read, so the checkout stays out of reach.
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def dgrepro(self, *arguments, cwd):
        return succeed(self.bin / "dgrepro", *arguments, cwd=cwd)

    def files(self):
        """When each installed file was last written, but for Python's own caches."""
        found = [path for path in self.packages.rglob("*") if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(self.packages): path.stat().st_mtime_ns for path in found}
