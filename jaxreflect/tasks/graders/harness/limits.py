"""What each side does to itself before it runs anything else."""

import contextlib
import os
import resource
import site
import sys
from typing import Any


def confine(settings: dict[str, Any]) -> None:
    """Gives up root, and sets limits that the process cannot raise again."""
    if user := settings["user"]:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    limits = {
        resource.RLIMIT_AS: settings["memory_mb"] << 20,
        resource.RLIMIT_NPROC: settings["processes"],
        resource.RLIMIT_FSIZE: settings["file_bytes"],
        resource.RLIMIT_CPU: settings["cpu_seconds"],  # in case nobody is left to enforce the deadline
        resource.RLIMIT_NOFILE: 64,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        if limit is not None:
            # This fails only where the limit is lower already, or where the system has no such limit.
            with contextlib.suppress(ValueError):
                resource.setrlimit(kind, (limit, limit))
    sys.set_int_max_str_digits(0)
    site.setquit()  # Python starts without site-packages here, and so without `exit`.
