#!/usr/bin/env bash
# The half of tpu_setup.sh that runs on each worker, in the home folder. Every action is safe to repeat.
set -eo pipefail

dry_run='' root=$HOME/.jaxreflect
if [[ $1 == --dry-run ]]; then
    dry_run=1 root=\~/.jaxreflect
    shift
fi
inbox=$root/inbox uv=$root/uv/bin/uv log=$root/train.log host=$(uname -n)

say() { printf '%s: %s\n' "$host" "$*"; }
fail() { say "Error: $*" >&2; exit 2; }
run() { if [[ $dry_run ]]; then printf '%s\n' "$*"; else "$@" >&2; fi; }
label() { sed -u "s/^/$host: /"; }

# Process ids are used again, so a process is known by its id, the boot and its start time. A zombie has ended.
identity() {
    local stat fields boot
    { stat=$(<"/proc/$1/stat"); } 2>/dev/null || return 1
    read -r -a fields <<<"${stat##*) }"
    read -r boot </proc/sys/kernel/random/boot_id
    [[ ${fields[0]} != Z ]] && echo "$1 $boot ${fields[19]}"
}

# Prints the id of the process that is recorded as $1, if it still runs.
recorded() {
    local record
    [[ -s $root/$1.pid ]] && record=$(<"$root/$1.pid") && [[ $(identity "${record%% *}") == "$record" ]] &&
        echo "${record%% *}"
}

alive() { recorded supervisor >/dev/null || recorded train >/dev/null; }
words() { printf '%q ' "$@"; }

lock() {
    [[ ! $dry_run ]] || return 0
    exec 9>"$root/lock"
    flock 9
}

wait_for_end() {
    local tenths=$(($1 * 10))
    while alive; do
        [[ $((tenths--)) -gt 0 ]] || return 1
        sleep 0.1
    done
}

# survey COMMAND...
survey() {
    alive || return 0
    if [[ $(<"$root/command") == "$(words "$@")" ]]; then echo "alive same"; else echo "alive other"; fi
}

# check FOLDER WORKDIR WORKERS
check() {
    local path=$2
    [[ ! $dry_run ]] || return 0
    [[ $path == /* ]] || path=$1/$path
    while [[ ! -e $path ]]; do path=$(dirname -- "$path"); done
    case $(findmnt --noheadings --output FSTYPE --target "$path" | tail -n 1) in
        ext[234] | xfs | btrfs | tmpfs | overlay)
            [[ $3 -eq 1 ]] || fail "$2 is on this worker's own disk. Give a pod a --workdir on gs:// or a shared mount."
            say "$2 is on the VM's own disk. A --workdir on gs:// would outlive the VM." >&2 ;;
    esac
    [[ -w $path ]] || fail "Cannot write to $path. Choose another --workdir."
}

# Only the verifier `code` needs it, and that explains itself if it is missing.
install_bubblewrap() {
    [[ $dry_run ]] || ! command -v bwrap >/dev/null || return 0
    { run sudo -n apt-get -qq update && run sudo -n apt-get -qq -y -o DPkg::Lock::Timeout=60 install bubblewrap; } ||
        say "Could not install bubblewrap, which the verifier 'code' needs." >&2
}

# install PYTHON PACKAGE EXTRAS UPGRADE REQUIREMENT...
install() {
    local venv=$root/python-$1 requirement packages
    lock
    ! alive || fail "A run is alive. Stop it first."
    [[ $dry_run ]] || say "Installing." >&2
    install_bubblewrap
    # The images' Python is too old for jaxreflect, but it can fetch uv, and uv a newer Python.
    [[ -x $uv ]] || run python3 -m pip install --quiet --upgrade --target "$root/uv" uv
    [[ -x $venv/bin/python ]] || run "$uv" venv --quiet --no-project --allow-existing --python "$1" "$venv"
    case $2 in
        git+*) requirement="jaxreflect[$3] @ $2" ;;
        *.whl) requirement="$inbox/$2[$3]" ;;
        *)
            run rm -rf "$root/source"
            run mkdir "$root/source"
            run tar -xzf "$inbox/$2" -C "$root/source" --warning=no-unknown-keyword
            requirement="$root/source[$3]" ;;
    esac
    # The version number does not change with the code, so jaxreflect itself is always installed anew.
    run "$uv" pip install --quiet --python "$venv/bin/python" --reinstall-package jaxreflect ${4:+--upgrade} \
        -- "$requirement" "${@:5}"
    run ln -sfn "$venv" "$root/venv"
    [[ ! $dry_run ]] || return 0
    packages=$("$uv" pip freeze --quiet --python "$venv/bin/python" | cksum)
    echo "packages $packages"
}

# supervise COMMAND...: runs it and keeps its exit status. The lock is held until the process is on record.
supervise() {
    local entry status=0
    identity $$ >"$root/supervisor.pid"
    # At a shutdown systemd follows SIGTERM with SIGHUP. The run inherits this, and so lives to save.
    trap '' HUP
    while IFS= read -r -d '' entry; do export "${entry?}"; done <"$inbox/variables"
    PATH=$root/venv/bin:$PATH PYTHONUNBUFFERED=1 "$@" 9>&- &
    identity $! >"$root/train.pid" || true
    exec 9>&-
    wait $! || status=$?
    echo "$status" >"$root/exit"
    echo "== Ended with status $status, $(date -u)"
}

# start FOLDER WATCH COMMAND...
start() {
    local folder=$1 watch=$2
    shift 2
    if [[ $dry_run ]]; then
        printf '%s\n' "tar -xzf $inbox/files.tgz -C $folder  # if files were sent" \
            "cd $folder && setsid $(words "$@")>>$log 2>&1 &"
        return
    fi
    lock
    if ! alive; then
        mkdir -p "$folder"
        [[ ! -f $inbox/files.tgz ]] || tar -xzf "$inbox/files.tgz" -C "$folder" --warning=no-unknown-keyword
        rm -f "$inbox/files.tgz" "$root/exit"
        words "$@" >"$root/command"
        echo "== Started $(date -u): $(words "$@")" >>"$log"
        # With its own session and none of ssh's streams, it outlives the connection.
        (cd "$folder" && exec setsid bash "$inbox/tpu_worker.sh" supervise "$@") </dev/null >>"$log" 2>&1 &
    fi
    lock  # Opening the file again drops this shell's hold, so this waits for the supervisor's.
    exec 9>&-
    [[ $(survey "$@") != "alive other" ]] || fail "Another run is alive. Stop it first."
    if wait_for_end "$watch"; then
        logs 20 >&2
        [[ -f $root/exit && $(<"$root/exit") == 0 ]]
    fi
}

status() {
    if alive; then
        say "running: $(<"$root/command")"
    elif [[ -f $root/exit ]]; then
        say "ended with status $(<"$root/exit"): $(<"$root/command")"
    elif [[ -f $root/command ]]; then
        say "ended without a status, as in a reboot: $(<"$root/command")"
    else
        say "nothing was launched"
    fi
}

# logs LINES FOLLOW
logs() {
    if [[ -f $log ]]; then tail -n "$1" ${2:+-F} "$log" | label; else say "nothing was launched"; fi
}

send_signal() {
    local process
    if process=$(recorded train); then kill "-$1" "$process" 2>/dev/null || true; fi
}

# stop TIMEOUT FORCE
stop() {
    send_signal TERM
    if ! wait_for_end "$1"; then
        [[ $2 ]] || fail "Still alive after $1 s. Wait for its save, or kill it with: tpu_setup.sh stop --force"
        send_signal KILL
        wait_for_end 60 || fail "The run is still alive after SIGKILL. Restart the VM."
    fi
    status
}

"$@"
