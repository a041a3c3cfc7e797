"""A disk that a test can fill."""

import shutil
import subprocess
from pathlib import Path

import pytest


class SmallDisk:
    """A memory file system over `folder`, with a copy of its files, which only processes started `through` it see.

    The test reaches it through /proc.
    """

    def __init__(self, folder, megabytes=8):
        folder.mkdir(exist_ok=True)
        if not shutil.which("unshare") or not shutil.which("nsenter"):
            pytest.skip("util-linux is not installed")
        mount = f'cd "$0" && mount -t tmpfs -o size={megabytes}m tmpfs "$0" && cp -a . "$0" && echo && read _'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", "--mount", "sh", "-c", mount, folder], **pipes)
        self.folder = Path(f"/proc/{self._holder.pid}/root{folder}")
        self.through = ["nsenter", f"--mount=/proc/{self._holder.pid}/ns/mnt"]
        if not self._holder.stdout.readline():
            self.close()
            pytest.skip("This user may not mount a file system")

    def close(self):
        self._holder.communicate()

    def fill(self):
        with pytest.raises(OSError, match="No space"), (self.folder / "ballast").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    def make_room(self):
        (self.folder / "ballast").unlink()
