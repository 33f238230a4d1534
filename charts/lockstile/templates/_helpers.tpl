{{/* Names are fixed, not derived from the release: a cluster has one Lockstile, and its messages name them. */}}

{{- define "lockstile.selector" -}}
app.kubernetes.io/name: lockstile
app.kubernetes.io/component: operator
{{- end }}

{{- define "lockstile.labels" -}}
app.kubernetes.io/name: lockstile
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "lockstile.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}
{{- end }}

{{- define "lockstile.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: lockstile
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "lockstile.notTheOperator" -}}
name: not-the-operator
expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:lockstile'
{{- end }}

{{- define "lockstile.labelledPods" -}}
objectSelector:
  matchExpressions:
    - {key: lockstile.io/lock, operator: Exists}
{{- end }}
