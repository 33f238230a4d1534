# Locks with the same key are one lock: apply this in any number of namespaces or clusters that use the
# same servers. The backend's sharedKeys must allow the key; see backends.yaml.
# Also excludes redis-py's client.lock("shared/invoices").
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: invoices
spec:
  backendName: redis
  algorithm: SetNX
  key: shared/invoices
---
apiVersion: batch/v1
kind: Job
metadata:
  name: invoices
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        lockstile.io/lock: invoices
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 2; echo "$(date +%T) exit"']
---
# Also excludes Curator's new InterProcessMutex(client, "/shared/ledger").
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: ledger
spec:
  backendName: zookeeper
  algorithm: Sequential
  key: /shared/ledger
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ledger
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        lockstile.io/lock: ledger
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 2; echo "$(date +%T) exit"']
