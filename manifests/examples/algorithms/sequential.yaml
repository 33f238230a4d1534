# A fair line of ZooKeeper nodes, as Curator and kazoo use. Three pods take turns.
# Needs a LockBackend named zookeeper; see ../backends.yaml.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: sequential
spec:
  backendName: zookeeper
  algorithm: Sequential
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sequential
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        lockstile.io/lock: sequential
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 1; echo "$(date +%T) exit"']
