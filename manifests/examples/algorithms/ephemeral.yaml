# One ZooKeeper node that all race to create. Not fair. Three pods take turns.
# Needs a LockBackend named zookeeper; see ../backends.yaml.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: ephemeral
spec:
  backendName: zookeeper
  algorithm: Ephemeral
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ephemeral
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        lockstile.io/lock: ephemeral
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 1; echo "$(date +%T) exit"']
