# One Redis key, as redis-py and redsync use. Not fair. Three pods take turns.
# Needs a LockBackend named redis; see ../backends.yaml.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: setnx
spec:
  backendName: redis
  algorithm: SetNX
---
apiVersion: batch/v1
kind: Job
metadata:
  name: setnx
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        lockstile.io/lock: setnx
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 1; echo "$(date +%T) exit"']
