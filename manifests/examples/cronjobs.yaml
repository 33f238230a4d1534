# Three CronJobs that never overlap. `import` and `report` wait their turn; `tidy` skips its run if the lock is busy.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: warehouse
spec: {}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: import
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            lockstile.io/lock: warehouse
        spec:
          restartPolicy: Never
          containers:
            - name: work
              image: busybox:1
              command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 8; echo "$(date +%T) exit"']
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            lockstile.io/lock: warehouse
        spec:
          restartPolicy: Never
          containers:
            - name: work
              image: busybox:1
              command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 8; echo "$(date +%T) exit"']
---
# Skipping wraps the container's command, and a wrapper makes its own claim.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidy
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidy-claimant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lockstile-claimant}
subjects:
  - {kind: ServiceAccount, name: tidy}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tidy
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            lockstile.io/lock: warehouse
          annotations:
            lockstile.io/container: work
            lockstile.io/if-busy: Skip
        spec:
          serviceAccountName: tidy
          restartPolicy: Never
          containers:
            - name: work
              image: busybox:1
              command: [sh, -c, 'echo "$(date +%T) enter $LOCKSTILE_TOKEN"; sleep 2; echo "$(date +%T) exit"']
