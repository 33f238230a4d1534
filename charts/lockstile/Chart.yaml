apiVersion: v2
name: lockstile
description: Distributed locks for Kubernetes pods, kept in Redis, ZooKeeper or the cluster itself
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [lock, mutex, semaphore, redis, zookeeper]
