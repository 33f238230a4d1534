#!/bin/sh
# Runs in the demo's pods: tickets.sh stock|open|sell|left SALE [COUNT]. The stock is a plain Redis key.
set -eu

redis() { printf '%s\r\nQUIT\r\n' "$*" | nc "$REDIS_HOST" 6379 | tr -d '\r' | grep -x '[0-9][0-9]*' || true; }

case $1 in
  stock) redis SET "$2:stock" "$3" ;;
  open) redis SET "$2:open" 1 ;;
  left) redis GET "$2:stock" ;;
  sell)
    echo "at the door"
    until [ "$(redis GET "$2:open")" ]; do sleep 0.1; done
    left=$(redis GET "$2:stock")
    sleep 1
    if [ "$left" -gt 0 ]; then
      redis SET "$2:stock" $((left - 1))
      echo "$(hostname) read $left and sold one"
    else
      echo "$(hostname) read $left: sold out"
    fi
    ;;
esac
