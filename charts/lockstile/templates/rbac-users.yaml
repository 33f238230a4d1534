{{- range $role := list "claimant" "named-holder" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstile-{{ $role }}
  labels: {{- include "lockstile.labels" $ | nindent 4 }}
rules:
  # For `acquire`, `run` and `release`. The policy lockstile-claims keeps a pod to its own claims.
  - apiGroups: [lockstile.io]
    resources: [lockclaims]
    verbs: [get, list, watch, create, patch, delete]
  # To show a waiter the holder and its place.
  - apiGroups: [lockstile.io]
    resources: [distributedlocks]
    verbs: [get]
  {{- if eq $role "named-holder" }}
  # For pipelines whose steps are different pods: one may release what another acquired with --holder.
  - apiGroups: [lockstile.io]
    resources: [lockclaims]
    verbs: [hold-by-name]
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstile-view
  labels:
    {{- include "lockstile.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [lockstile.io]
    resources: [distributedlocks, lockclaims, lockbackends]
    verbs: [get, list, watch]
  # Bound cluster-wide, this lets `status` tell that the operator has stopped.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lockstile]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstile-edit
  labels:
    {{- include "lockstile.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules:
  # No statuses, which exclusion rests on, and no backends, which aim the operator at servers.
  - apiGroups: [lockstile.io]
    resources: [distributedlocks, lockclaims]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [lockstile.io]
    resources: [lockclaims]
    verbs: [hold-by-name]
