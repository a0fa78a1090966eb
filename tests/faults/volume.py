"""An ext4 file system in an image file, which can be filled up and can lose its power."""

import errno
import fcntl
import os
import struct
import subprocess
from pathlib import Path

EXT4_IOC_SHUTDOWN = 0x8004587D
NO_LOG_FLUSH = 2


class CannotMount(Exception):
    pass


class Volume:
    def __init__(self, parent: Path, size: int) -> None:
        self.image, self.path = parent / "volume.img", parent / "volume"
        self.folder = self.path / "data"
        self.path.mkdir()
        with self.image.open("wb") as image:
            image.truncate(size)
        # No blocks are kept for root, which the tests run as: full means full for everyone.
        options = ["-q", "-m0", "-b4096", "-Elazy_itable_init=1,lazy_journal_init=1"]
        try:
            subprocess.run(["mkfs.ext4", *options, self.image], check=True)
        except FileNotFoundError as error:
            raise CannotMount("mkfs.ext4 is not installed") from error
        self.mount()

    def mount(self) -> None:
        command = ["mount", "-o", "loop,noinit_itable", self.image, self.path]
        mounted = subprocess.run(command, capture_output=True, text=True)
        if mounted.returncode:
            raise CannotMount(mounted.stderr.strip())

    def unmount(self) -> None:
        subprocess.run(["umount", self.path], check=True)

    def remove(self) -> None:
        if self.path.is_mount():
            self.unmount()
        self.image.unlink()

    def cut_power(self) -> None:
        """Stops the file system without writing its caches or its journal."""
        root = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            device = os.fstat(root).st_dev
            backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
            # On any other file system this call would take the machine's own data with it.
            if not Path(backing.read_text().strip()).samefile(self.image):
                raise RuntimeError(f"{self.path} is not mounted from {self.image}")
            fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(root)

    def free(self) -> int:
        space = os.statvfs(self.path)
        return space.f_bavail * space.f_frsize

    def fill(self) -> None:
        """Takes every free block, as another program might."""
        with (self.path / "filler").open("ab") as filler:
            step = 1 << 30
            while step >= 4096:
                try:
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 8

    def unfill(self) -> None:
        (self.path / "filler").unlink()
