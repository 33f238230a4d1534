# Takes the lock with an init container instead of the label. Each pod holds it until the pod ends.
# Use the image that the operator runs.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: stock
spec: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: seller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seller-claimant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lockstile-claimant}
subjects:
  - {kind: ServiceAccount, name: seller}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: seller
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      serviceAccountName: seller
      restartPolicy: Never
      initContainers:
        - name: lock
          image: lockstile:dev
          args: [acquire, stock, --token-file, /lock/token]
          volumeMounts: [{name: lock, mountPath: /lock}]
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, 'echo "$(date +%T) enter $(cat /lock/token)"; sleep 1; echo "$(date +%T) exit"']
          volumeMounts: [{name: lock, mountPath: /lock}]
      volumes: [{name: lock, emptyDir: {}}]
