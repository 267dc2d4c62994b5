"""The command that starts a sandbox: what it shows of this machine, and its one folder that can be written."""

import functools
import importlib.util
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

logger = logging.getLogger(__name__)

SCRATCH = "/scratch"
PACKAGES = "/packages"
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_MOUNT_POINT = "/dev/shm"  # Any folder will do that bubblewrap does not need. Nobody else sees the mount.


def command(scratch_mb: int) -> list[str]:
    """What goes before a command, to run it in a new sandbox."""
    bwrap = shutil.which("bwrap") or "bwrap"
    outer, scratch = _scratch(bwrap, scratch_mb << 20)
    words = [*outer, bwrap, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    words += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", "sandbox"]
    if is_root():
        words += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        words += ["--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
    words += _interpreter_files()
    words += ["--dir", "/dev", "--symlink", SCRATCH, "/dev/shm"]
    for device in ("/dev/null", "/dev/urandom"):
        words += ["--dev-bind", device, device]
    return [*words, *scratch, "--remount-ro", "/", "--chdir", SCRATCH, "--"]


def advice(error: str) -> str:
    """What to do about a bubblewrap that is installed, and fails with `error`."""
    is_restricted = _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1" and not is_root()
    if is_restricted or "RTM_NEWADDR" in error or "uid map: Permission denied" in error:
        bwrap = os.path.realpath(shutil.which("bwrap") or "bwrap")
        return (
            "On Ubuntu 24.04 and later, AppArmor denies it user namespaces. To allow them, write the line "
            f"`abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}` to /etc/apparmor.d/bwrap "
            "and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`"
        )
    return "It needs a Linux system that allows namespaces, which many containers do not"


def python() -> str:
    """The interpreter itself, outside any virtual environment."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


@functools.cache
def packages() -> list[Path]:
    """NumPy, and the shared libraries that its wheel keeps beside it."""
    spec = importlib.util.find_spec("numpy")
    folders = (
        [Path(spec.origin).parent.with_name(name) for name in ("numpy", "numpy.libs")] if spec and spec.origin else []
    )
    return [folder for folder in folders if folder.is_dir()]


def is_root() -> bool:
    """Whether this is the machine's root, and not that of a user namespace."""
    users = Path("/proc/self/uid_map")
    return os.geteuid() == 0 and (not users.exists() or users.read_text().split() == ["0", "0", "4294967295"])


@functools.cache
def _interpreter_files() -> list[str]:
    """Shows Python, its standard library, NumPy and the system's shared libraries, but no other package or /proc."""
    library = Path(os.__file__).resolve().parent
    system = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"]
    paths = [*system, f"{sys.base_prefix}/lib", str(library), python()]
    arguments = []
    for path in dict.fromkeys(map(Path, paths)):
        if path.exists():
            for parent in reversed(path.parents[:-1]):  # Left to bubblewrap, these would be closed to other users.
                arguments += ["--dir", str(parent)]
            arguments += ["--ro-bind", str(path), str(path)]
    for installed in {library / "site-packages", Path(sys.base_prefix, "lib", library.name, "site-packages")}:
        if installed.is_dir():
            arguments += ["--tmpfs", str(installed), "--remount-ro", str(installed)]
    arguments += ["--dir", PACKAGES]
    for folder in packages():
        arguments += ["--ro-bind", str(folder), f"{PACKAGES}/{folder.name}"]
    return arguments


def _scratch(bwrap: str, size: int) -> tuple[list[str], list[str]]:
    """A folder of `size` bytes: the command that goes before bubblewrap, and the arguments for it."""
    if _can_limit_size(bwrap):
        return [], ["--perms", "1777", "--size", str(size), "--tmpfs", SCRATCH]
    if _can_mount():
        return _with_mount(size), ["--bind", _MOUNT_POINT, SCRATCH]
    return [], ["--dir", SCRATCH]  # read-only, rather than unlimited


def _with_mount(size: int) -> list[str]:
    """Mounts the folder in a namespace around bubblewrap's, so that no right to mount enters the sandbox."""
    unshare, shell, mount = (shutil.which(name, path=os.defpath) or name for name in ("unshare", "sh", "mount"))
    script = f'"$0" -n -t tmpfs -o size={size},mode=1777,nosuid,nodev scratch {_MOUNT_POINT} && exec "$@"'
    return [unshare, "--mount", *([] if is_root() else ["--map-root-user"]), shell, "-c", script, mount]


@functools.cache
def _can_limit_size(bwrap: str) -> bool:
    """Ubuntu 22.04 has bubblewrap 0.6, which cannot."""
    return b"--size" in subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout


@functools.cache
def _can_mount() -> bool:
    try:
        subprocess.run([*_with_mount(1 << 20), python(), "-V"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        logger.warning(
            "This bubblewrap has no --size, and unshare cannot mount a folder for it, so programs cannot write files. "
            "Install a newer bubblewrap."
        )
        return False
    return True
