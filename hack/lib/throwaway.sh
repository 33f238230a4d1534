# shellcheck shell=bash
# A cluster that lasts as long as the calling script.

cluster() { "$ROOT/hack/cluster" "$@"; }

# at_exit COMMAND: runs it however the script ends, and lets no second Ctrl-C cut it short.
at_exit() {
  # shellcheck disable=SC2064
  trap "trap '' HUP INT TERM PIPE; $1" EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 141' PIPE
  trap 'exit 143' TERM
}

# Makes the directory $SCRATCH, and points `cluster` into it.
make_scratch() {
  SCRATCH=$(mktemp -d /var/tmp/lockstile.XXXXXX)
  export LOCKSTILE_CLUSTER_DIR=$SCRATCH/cluster
  at_exit remove_scratch
}

remove_scratch() { cluster down && as_root rm -rf "$SCRATCH"; }
