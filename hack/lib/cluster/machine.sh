# shellcheck shell=bash
# A machine (control, node-1, ...) is a set of namespaces. All its processes die with its first.

# Prints the PID of a machine's first process, unless the recorded PID is now someone else's.
init_of() {
  local parent
  parent=$(cat "$DIR/$1.pid" 2>/dev/null) && grep -qzxF "$DIR" "/proc/$parent/cmdline" 2>/dev/null &&
    pgrep -P "$parent"
}

require_running() { init_of "$1" >/dev/null || die "$1 is not running in $DIR; see 'hack/cluster up'"; }

# boot MACHINE FUNCTION [ARG...]
boot() {
  setsid unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
    "$SELF" internal "$DIR" "${@:2}" </dev/null >>"$LOGS/$1.log" 2>&1 &
  echo $! >"$DIR/$1.pid"
  await "$1 namespace" init_of "$1"
}

halt() {
  local pid
  pid=$(init_of "$1") || return 0
  kill -KILL "$pid"
  await "end of $1" test ! -e "/proc/$pid"
}

# enter MACHINE [NSENTER FLAG...] COMMAND...: runs a command in the machine's network.
enter() {
  require_running "$1"
  nsenter --target "$(init_of "$1")" --net "${@:2}"
}

# within MACHINE FUNCTION [ARG...]: runs a function as one of the machine's own processes.
within() { enter "$1" --mount --pid --uts --ipc "$SELF" internal "$DIR" "${@:2}"; }

# daemon NAME COMMAND...: starts a process on the current machine, unless it is running.
daemon() {
  local name=$HOSTNAME-$1
  ! daemon_runs "$1" || return 0
  setsid "${@:2}" </dev/null >>"$LOGS/$name.log" 2>&1 &
  echo $! >"$DIR/$name.daemon"
}

daemon_runs() { [[ -e $DIR/$HOSTNAME-$1.daemon ]] && kill -0 "$(<"$DIR/$HOSTNAME-$1.daemon")" 2>/dev/null; }

stop_daemon() {
  local pid
  daemon_runs "$1" || return 0
  pid=$(<"$DIR/$HOSTNAME-$1.daemon")
  rm "$DIR/$HOSTNAME-$1.daemon"
  kill -KILL "$pid"
  await "end of $1" test ! -e "/proc/$pid"
}

# The first thing that a machine's first process does.
become() {
  hostname "$1"
  HOSTNAME=$1
  rm -f "$DIR/$1"-*.daemon
  ip link set lo up
}

# The last thing: it stays, reaping orphans.
idle() {
  sleep infinity &
  wait
}
