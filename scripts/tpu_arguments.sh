# The command line of tpu_setup.sh, which sources this file and reads the variables that `parse` sets.
# shellcheck shell=bash disable=SC2034

usage() {
    cat <<'END'
Usage: tpu_setup.sh COMMAND (--tpu NAME --zone ZONE [--project ID] [--internal-ip | --iap] | --local) [--dry-run]

  setup    Install jaxreflect on every worker.
             --source S      a checkout, a wheel or a git+ URL; default: this checkout
             --extras A,B    extras besides tpu
             --with PACKAGE  another requirement; repeatable
             --python X.Y    default: 3.11
  launch   Set up, with the same flags, then train. The same command again resumes, unless the run is alive.
             --config C --workdir DIR [--config.KEY=VALUE ...]   as for `jaxreflect train`
             --file PATH     copy a file or folder that the config needs; repeatable
             --env NAME      pass on an environment variable, as is done for HF_TOKEN; repeatable
             --watch S       seconds to watch for an early failure; default: 30
             --timeout S     seconds to wait for the rest of a broken run to end; default: 600
  status   Say what each worker is doing.
  logs     Print the end of the logs.   [--lines N] [--follow] [--worker N]
  stop     Ask the run to save and end. [--timeout SECONDS] (default: 600) [--force] (kill it after that time)
  create   Create the TPU, unless it exists.
             --type SLICE [--spot] [--runtime VERSION] [-- FLAGS FOR GCLOUD]
             --replace       delete it first if it was preempted or terminated

--local acts on this machine, without gcloud. --dry-run prints the commands and runs none.
END
}

# only_for "COMMAND..." FLAG
only_for() { [[ " $1 " == *" $action "* ]] || fail "$action does not take $2. See tpu_setup.sh --help."; }
expect() { [[ $2 =~ $3 ]] || fail "$1 must be $4, not '$2'."; }

set_option() {
    case $1 in
        --source | --extras | --with | --python) only_for "setup launch" "$1" ;;
        --config | --config.* | --workdir | --file | --env | --watch) only_for launch "$1" ;;
        --lines | --worker) only_for logs "$1" ;;
        --timeout) only_for "stop launch" "$1" ;;
        --type | --runtime) only_for create "$1" ;;
        --tpu | --zone | --project) ;;
        *) fail "Unknown argument $1. See tpu_setup.sh --help." ;;
    esac
    [[ $# -eq 2 && ($2 || $1 == --config.*) ]] || fail "$1 needs a value."
    case $1 in
        --tpu) expect "$1" "$2" '^[A-Za-z][A-Za-z0-9_-]*$' "a TPU's name"; tpu=$2 ;;
        --python) expect "$1" "$2" '^3\.(1[1-9]|[2-9][0-9])$' "3.11 or later"; python=$2 ;;
        --env)  # The message leaves out what was given, which may be the secret itself.
            [[ $2 =~ ^[[:upper:]_][[:upper:][:digit:]_]*$ && ${!2+set} ]] ||
                fail "--env takes the name of an exported variable, in capitals and without its value."
            variables+=("$2") ;;
        --watch | --lines | --worker | --timeout)
            expect "$1" "$2" '^(0|[1-9][0-9]*)$' "a whole number"; printf -v "${1#--}" %s "$2" ;;
        --with) requirements+=("$2") ;;
        --file) files+=("$2") ;;
        --config.*) overrides+=("$1=$2") ;;
        *) printf -v "${1#--}" %s "$2" ;;
    esac
}

# parse CHECKOUT ARGUMENT...
parse() {
    source=$1 action=$2 tpu='' zone='' project='' here='' route='' dry_run='' extras='' python=3.11
    config='' workdir='' watch=30 lines=40 worker=all follow='' timeout=600 force='' type='' runtime='' replace=''
    requirements=() files=() variables=() overrides=() create_flags=()
    case $action in
        setup | launch | status | logs | stop | create) shift 2 ;;
        -h | --help) usage; exit ;;
        *) fail "Begin with setup, launch, status, logs, stop or create. See tpu_setup.sh --help." ;;
    esac
    while [[ $# -gt 0 ]]; do
        case $1 in
            -h | --help) usage; exit ;;
            --local) only_for "setup launch status logs stop" "$1"; here=1 ;;
            --dry-run) dry_run=1 ;;
            --internal-ip | --iap) [[ ! $route ]] || fail "Give only one of --internal-ip and --iap."; route=$1 ;;
            --follow) only_for logs "$1"; follow=1 ;;
            --force) only_for stop "$1"; force=1 ;;
            --spot) only_for create "$1"; create_flags+=(--spot) ;;
            --replace) only_for create "$1"; replace=1 ;;
            --) only_for create "$1"; shift; create_flags+=("$@"); break ;;
            --*=*) set_option "${1%%=*}" "${1#*=}" ;;
            *) if [[ $# -lt 2 || $2 == --* ]]; then set_option "$1"; else set_option "$1" "$2"; shift; fi ;;
        esac
        shift
    done
    if [[ $here ]]; then
        [[ ! $tpu$zone$project$route && $worker == all && ${#files[@]} -eq 0 ]] ||
            fail "--local acts on this machine and its files. Leave out --file and the flags that name a TPU."
    else
        [[ $tpu && $zone ]] || fail "Name the TPU with --tpu NAME --zone ZONE, or give --local on the TPU VM itself."
        [[ $dry_run ]] || command -v gcloud >/dev/null ||
            fail "There is no gcloud on the PATH. Install the Google Cloud CLI, then run: gcloud auth login"
    fi
}
