# The backends that the other examples name. Put in your servers' addresses, or use the chart's `backends`.
apiVersion: lockstile.io/v1alpha1
kind: LockBackend
metadata:
  name: redis
spec:
  redis: {url: "redis://redis.infra:6379"}
  sharedKeys: [{prefix: shared/}]
---
apiVersion: lockstile.io/v1alpha1
kind: LockBackend
metadata:
  name: zookeeper
spec:
  zookeeper: {servers: ["zk-0.infra:2181"]}
  sharedKeys: [{prefix: /shared/}]
