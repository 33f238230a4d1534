#!/bin/busybox sh
# shellcheck shell=bash
# A workload that records its entry, its exit and, in case it is killed, signs of life in between.
#   work.sh NAME LOCKS MODE SECONDS|open stop|ignore
# Open work lasts until the file finish-NAME appears, and exits with the status written there.
here=${0%/*} name=$1 locks=$2 mode=$3 seconds=$4 on_term=$5
token=${LOCKSTILE_TOKEN:-}
file=${LOCKSTILE_TOKEN_FILE:-/scratch/token}
[ -n "$token" ] || [ ! -f "$file" ] || read -r token <"$file"
entered=$EPOCHREALTIME

record() { echo "$EPOCHREALTIME $1 $name $entered $locks $mode ${token:--}" >>"$here/journal"; }
leave() {
  record exit
  exit "$1"
}

trap 'record term; [ "$on_term" = ignore ] || leave 143' TERM
record enter
if [ "$seconds" != open ]; then
  [ "$seconds" = 0 ] || sleep "$seconds"
  leave 0
fi
until [ -s "$here/finish-$name" ]; do
  [ -e "$here/open" ] || leave 0
  sleep 0.1
  record alive
done
read -r status <"$here/finish-$name"
rm "$here/finish-$name"
leave "$status"
