# A fair line kept in this cluster's API, with no backend. Three pods take turns.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: embedded
spec: {}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: embedded
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        lockstile.io/lock: embedded
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 1; echo "$(date +%T) exit"']
