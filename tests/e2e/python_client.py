"""Usage: redis-py|kazoo|kazoo-read|kazoo-write KEY ROUNDS COMMAND... Runs the command under that library's lock."""

import subprocess
import sys
import time

from harness.servers import redis_client, zookeeper_client

recipe, key, rounds, *work = sys.argv[1:]
if recipe == "redis-py":
    lock = redis_client().lock(key, timeout=300)
else:
    client = zookeeper_client()
    lock = {"kazoo": client.Lock, "kazoo-read": client.ReadLock, "kazoo-write": client.WriteLock}[recipe](f"/{key}")
for _ in range(int(rounds)):
    print("asking", flush=True)
    with lock:
        subprocess.run(work, check=True)
    time.sleep(0.15)
