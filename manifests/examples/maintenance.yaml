# Holds work back during maintenance. The job waits until:
#   kubectl delete lockclaim maintenance
# Without the claim below, these two commands do the same:
#   lockstile acquire orders --holder maintenance --reason "database upgrade"
#   lockstile release orders --holder maintenance
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: orders
spec: {}
---
apiVersion: lockstile.io/v1alpha1
kind: LockClaim
metadata:
  name: maintenance
spec:
  locks: [{name: orders}]
  holderName: maintenance
  reason: database upgrade
---
apiVersion: batch/v1
kind: Job
metadata:
  name: process-orders
spec:
  template:
    metadata:
      labels:
        lockstile.io/lock: orders
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 2; echo "$(date +%T) exit"']
