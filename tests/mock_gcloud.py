"""A stand-in for `gcloud compute tpus tpu-vm`, whose workers are folders under $MOCK_CLOUD.

It takes only flags that the Google Cloud CLI 578.0.0 defines for each command, and really runs `--command`.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CLOUD = Path(os.environ["MOCK_CLOUD"])
FLAGS = {
    "describe": {"format="},
    "create": {"accelerator-type=", "version=", "spot", "network="},
    "delete": {"quiet"},
    "ssh": {"worker=", "command=", "internal-ip"},
    "scp": {"worker=", "internal-ip"},
}


def parse(words):
    alpha = words[0] == "alpha"
    *group, verb = words[alpha : alpha + 4]
    assert group == ["compute", "tpus", "tpu-vm"], group
    known = FLAGS[verb] | {"zone=", "project="}
    if alpha and verb in ("ssh", "scp"):
        known.add("tunnel-through-iap")
    flags, names = {}, []
    for word in words[alpha + 4 :]:
        if not word.startswith("-"):
            names.append(word)
            continue
        flag, equals, value = word.removeprefix("--").partition("=")
        if flag + equals not in known:
            sys.exit(f"ERROR: unrecognized arguments: {word}")
        flags[flag] = value
    assert flags["zone"] == "zone-a"
    return verb, names, flags


def ssh(homes, command):
    """Like the real one, it starts a fresh environment, and returns only when the command's streams are closed."""
    running = [
        subprocess.Popen(
            ["bash", "-c", command],
            cwd=home,
            env={"HOME": str(home), "PATH": os.environ["PATH"], "MOCK_CLOUD": str(CLOUD)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        for home in homes
    ]
    for process in running:
        sys.stdout.buffer.write(process.communicate()[0])
    return max(process.returncode for process in running)


def main(words):
    with (CLOUD / "calls").open("a") as calls:
        print(words, file=calls)
    verb, names, flags = parse(words)
    state, kind = CLOUD / "state", CLOUD / "type"
    if verb == "create":
        assert not state.exists() and flags["version"]
        state.write_text("READY")
        kind.write_text(flags["accelerator-type"])
        return 0
    if not state.exists():
        sys.exit(f"ERROR: (gcloud.compute.tpus.tpu-vm.{verb}) NOT_FOUND: Resource was not found")
    if state.read_text() == "FORBIDDEN":
        sys.exit(f"ERROR: (gcloud.compute.tpus.tpu-vm.{verb}) PERMISSION_DENIED: Permission denied")
    homes = sorted(CLOUD.glob("worker *"))
    if verb == "describe":
        assert flags["format"] == "value(state,acceleratorType,networkEndpoints.len())"
        print(state.read_text(), kind.read_text(), len(homes), sep="\t")
        return 0
    if verb == "delete":
        state.unlink()
        return 0
    assert state.read_text() == "READY"
    if flags.get("worker") != "all":
        homes = [homes[int(flags.get("worker", 0))]]
    if verb == "ssh":
        if (CLOUD / "drops").exists() and " start " in flags["command"]:
            ssh(homes, flags["command"])  # gcloud runs a command again when the connection drops.
        return ssh(homes, flags["command"])
    for home in homes:
        for source in names[:-1]:
            shutil.copy(source, home / names[-1].partition(":")[2])
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
