apiVersion: v1
kind: Service
metadata:
  name: lockstile-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lockstile.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector: {{- include "lockstile.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: lockstile
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "lockstile.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lockstile
      app.kubernetes.io/component: metrics
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval | quote }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lockstile
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "lockstile.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lockstile-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "lockstile.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  lockstile.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
