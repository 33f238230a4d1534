# shellcheck shell=bash
# What every script in hack/ starts with.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
export ROOT

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

heading() { printf '\n== %s\n' "$*"; }

# await WHAT COMMAND...: repeats the command until it succeeds.
await() {
  local what=$1 limit=180 start=$SECONDS
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS - start < limit)) || die "no $what after $limit s${LOGS:+; see $LOGS}"
    sleep 0.2
  done
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo --preserve-env env "PATH=$PATH" "$@"
  else
    die "this needs root, and there is no sudo: $*"
  fi
}
