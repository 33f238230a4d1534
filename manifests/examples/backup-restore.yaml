# Backups run together, and a restore runs alone.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: database
spec: {}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: backup
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        lockstile.io/lock: database
      annotations:
        lockstile.io/mode: Shared
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 12; echo "$(date +%T) exit"']
---
apiVersion: batch/v1
kind: Job
metadata:
  name: restore
spec:
  template:
    metadata:
      labels:
        lockstile.io/lock: database
      annotations:
        lockstile.io/mode: Exclusive
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 3; echo "$(date +%T) exit"']
