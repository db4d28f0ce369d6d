"""A real ext4 file system on a loop device, which can fill up and lose its power."""

import ctypes
import fcntl
import os
import struct
import subprocess

from harness.namespace import IS_ROOT, PATH, Unavailable
from harness.tools import wait_for

SIZE = 400 << 20
CLONE_NEWNS = 0x20000
# Stops the file system as it stands, and writes neither its journal nor any data.
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, struct.pack("I", 2)


def run(*command, check=True):
    return subprocess.run(command, check=check, capture_output=True, env={"PATH": PATH})


class Disk:
    def __init__(self, folder):
        self.dir, self.file = folder, folder.with_suffix(".ext4")
        self.filler = folder / "filler"

    def __enter__(self):
        if not IS_ROOT or not os.path.exists("/dev/loop-control"):
            raise Unavailable("a file system on a loop device needs root and /dev/loop-control")
        # A namespace that another lane makes would keep a copy of the mount alive.
        assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
        run("mount", "--make-rslave", "/")
        self.dir.mkdir()
        with self.file.open("wb") as file:
            file.truncate(SIZE)
        run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", self.file)
        self.mount()
        return self

    def __exit__(self, *_):
        run("umount", "--lazy", self.dir)

    def mount(self):
        # By default ext4 covers for a program that renames a file without a sync. XFS does not.
        run("mount", "-o", "loop,noauto_da_alloc", self.file, self.dir)

    def cut_power(self, nodes, commit_journal=True):
        """Kills `nodes`, and comes back with only what had reached the device.

        Any program's sync commits the journal: names and sizes, without the data behind them.
        """
        if commit_journal:
            with (self.dir / "bystander").open("wb") as file:
                file.write(b"x")
                file.flush()
                os.fsync(file.fileno())
        root = os.open(self.dir, os.O_RDONLY)
        fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH)
        os.close(root)
        for node in nodes:
            node.kill()
        wait_for(lambda: run("umount", self.dir, check=False).returncode == 0, "an idle disk")
        self.mount()

    def sync(self):
        run("sync", "--file-system", self.dir)

    def fill(self, leave=0):
        """Takes all but `leave` bytes."""
        self.sync()
        with self.filler.open("ab") as file:
            while (free := os.statvfs(self.dir).f_bavail * 4096 - leave) > 0:
                # The file's own index takes blocks too.
                os.posix_fallocate(file.fileno(), self.filler.stat().st_size, max(free // 2, 4096))

    def free(self):
        self.filler.unlink()
