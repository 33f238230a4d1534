{{- /*
Helm cannot install a resource together with its CRD, so on a first install backends are hooks. They carry
Helm's ownership marks, and the next upgrade adopts them as ordinary resources. Helm 3 does not update what
it adopts, so one that changes in that upgrade is also replaced, by a second hook.
*/}}
{{- $firstInstall := "post-install,post-upgrade" }}
{{- $kindExists := .Capabilities.APIVersions.Has "lockstile.io/v1alpha1/LockBackend" }}
{{- range $key, $backend := .Values.backends }}
{{- if $backend }}
{{- $name := $backend.name | default $key }}
{{- $spec := merge (omit $backend "name" "spec") ($backend.spec | default dict) }}
{{- $hooks := list "" }}
{{- if $kindExists }}
  {{- $live := lookup "lockstile.io/v1alpha1" "LockBackend" "" $name }}
  {{- if and (dig "metadata" "annotations" "helm.sh/hook" "" $live | eq $firstInstall) (ne (toJson $live.spec) (toJson $spec)) }}
    {{- $hooks = list "" "post-upgrade" }}
  {{- end }}
{{- else if $.Values.crds.enabled }}
  {{- $hooks = list $firstInstall }}
{{- end }}
{{- range $hook := $hooks }}
---
apiVersion: lockstile.io/v1alpha1
kind: LockBackend
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "lockstile.labels" $ | nindent 4 }}
    app.kubernetes.io/managed-by: {{ $.Release.Service }}
  {{- if $hook }}
  annotations:
    helm.sh/hook: {{ $hook }}
    meta.helm.sh/release-name: {{ $.Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
