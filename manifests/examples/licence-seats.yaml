# Five pods share two licence seats.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: seats
spec:
  permits: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: simulate
spec:
  parallelism: 5
  completions: 5
  template:
    metadata:
      labels:
        lockstile.io/lock: seats
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 10; echo "$(date +%T) exit"']
