# A program that must run once, with a hot standby that takes over even if the holder's node is lost.
# Its probes apply only while it holds the lock, and the Service reaches only the holder.
apiVersion: lockstile.io/v1alpha1
kind: DistributedLock
metadata:
  name: billing
spec: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: billing
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: billing-claimant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lockstile-claimant}
subjects:
  - {kind: ServiceAccount, name: billing}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels:
        app: billing
        lockstile.io/lock: billing
      annotations:
        lockstile.io/container: serve
        lockstile.io/lease: 15s
        lockstile.io/standby: "true"
    spec:
      serviceAccountName: billing
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: billing}
      containers:
        - name: serve
          image: busybox:1
          command:
            - sh
            - -c
            - |
              echo "$(date +%T) enter $LOCKSTILE_TOKEN"
              trap 'echo "$(date +%T) exit"; exit' TERM
              hostname >/tmp/index.html
              httpd -f -p 8080 -h /tmp &
              wait
          ports: [{name: http, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 1
            failureThreshold: 10
          livenessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 2
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: billing
spec:
  selector:
    app: billing
    lockstile.io/holding: "true"
  ports: [{port: 80, targetPort: http}]
