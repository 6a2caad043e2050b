{{- if include "mooring.enabled" . -}}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "mooring.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "mooring.labelsWith" (list . .Values.podMonitor.labels) | nindent 4 }}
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
  name: {{ include "mooring.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "mooring.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- /* The parentheses are for --reuse-values from a release that had no such value. */}}
{{- if (.Values.grafanaDashboard).enabled }}
{{- $dashboard := .Values.grafanaDashboard }}
{{- $labels := merge (dict) ($dashboard.labels | default dict) (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "mooring.name" . }}-dashboard
  namespace: {{ $dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "mooring.labelsWith" (list . $labels) | nindent 4 }}
  {{- with $dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  mooring.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
