{{- if include "mooring.enabled" . -}}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (include "mooring.metadata" . | fromYaml) (dict "labels" .Values.podMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "mooring.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      # The label `namespace` is a balancer's, which the pod's must not replace.
      honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "mooring.metadata" . | fromYaml) (dict "labels" .Values.prometheusRule.labels) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- /* The parentheses are for --reuse-values from a release that had no such value. */}}
{{- if (.Values.grafanaDashboard).enabled }}
{{- $dashboard := .Values.grafanaDashboard }}
{{- $metadata := include "mooring.metadata" . | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $metadata.name }}-dashboard
  namespace: {{ $dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- merge $metadata.labels ($dashboard.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
  {{- with $dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  mooring.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
