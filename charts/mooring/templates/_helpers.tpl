{{/* Not empty unless `enabled` is false. With --reuse-values, an old release has no such value. */}}
{{- define "mooring.enabled" -}}
{{- if ne (toString .Values.enabled) "false" }}true{{ end }}
{{- end }}

{{- define "mooring.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-mooring") (contains "mooring" .Release.Name) }}
{{- $name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "mooring.selector" -}}
app.kubernetes.io/name: mooring
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "mooring.labels" -}}
{{ include "mooring.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and the user's labels, which win over the chart's. */}}
{{- define "mooring.labelsWith" -}}
{{- merge (dict) (last . | default dict) (include "mooring.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{- define "mooring.metadata" -}}
name: {{ include "mooring.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "mooring.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty if Mooring leaves the nodes alone. */}}
{{- define "mooring.servicesOnly" -}}
{{- if or .Values.loadBalancerClass .Values.servicesOnly }}true{{ end }}
{{- end }}

{{/* The program's default_lease_name gives the same names, with a class and as the cluster's CCM. */}}
{{- define "mooring.leaseName" -}}
{{- $class := .Values.loadBalancerClass }}
{{- if .Values.leaderElection.leaseName }}
{{- .Values.leaderElection.leaseName }}
{{- else if $class }}
{{- $readable := regexReplaceAll "[^a-z0-9]" (lower $class) "-" | trunc 40 }}
{{- printf "mooring-%s-%s" $readable (sha256sum $class | trunc 8) }}
{{- else if .Values.servicesOnly }}
{{- print "mooring-services" }}
{{- else }}
{{- print "cloud-controller-manager" }}
{{- end }}
{{- end }}

{{/* Not the node's address: on a new cluster it has none until Mooring gives it one. */}}
{{- define "mooring.listenAddress" -}}
{{- $reachable := or (include "mooring.servicesOnly" .) .Values.podMonitor.enabled }}
{{- if and $reachable (eq .Values.listen.address "127.0.0.1") }}
{{- fail "listen.address 127.0.0.1 is out of reach of a PodMonitor, and of a Deployment's probes" }}
{{- end }}
{{- $address := .Values.listen.address | default (ternary "127.0.0.1" "0.0.0.0" (not $reachable)) }}
{{- ternary "[::]" $address (eq $address "::") }}:{{ int .Values.listen.port }}
{{- end }}

{{/* A number from a values file is a float, which would print as 1e+06. */}}
{{- define "mooring.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ int64 . }}{{ end }}
{{- end }}

{{/* A repository that the user names is taken as it is. */}}
{{- define "mooring.repository" -}}
{{- $own := index .Chart.Annotations "mooring.dev/image" }}
{{- with (.Values.global).imageRegistry }}
{{- $own = print (trimSuffix "/" .) "/" (regexReplaceAll "^[^/]*/" $own "") }}
{{- end }}
{{- .Values.image.repository | default $own }}
{{- end }}

{{- define "mooring.image" -}}
{{- include "mooring.repository" . }}
{{- with .Values.image }}
{{- if .digest }}@{{ .digest }}
{{- else }}:{{ include "mooring.text" .tag | default $.Chart.AppVersion }}
{{- end }}
{{- end }}
{{- end }}

{{/* Charts write global.imagePullSecrets either as names or as references. */}}
{{- define "mooring.pullSecrets" -}}
{{- $secrets := list }}
{{- range concat (.Values.imagePullSecrets | default list) ((.Values.global).imagePullSecrets | default list) }}
{{- $secrets = append $secrets (ternary (dict "name" .) . (kindIs "string" .)) }}
{{- end }}
{{- with $secrets }}{{ uniq . | toYaml }}{{ end }}
{{- end }}

{{/* Kubernetes expands $(NAME) in arguments and variables, unless the $ is doubled. */}}
{{- define "mooring.literal" -}}
{{- replace "$" "$$" . | quote }}
{{- end }}

{{/* The nested value as a list, such as connectionLimit=500,timeouts.client=1h. */}}
{{- define "mooring.balancerDefaults" -}}
{{- $items := list }}
{{- range $name, $value := . }}
{{- if kindIs "map" $value }}
{{- range $field, $inner := $value }}
{{- $items = append $items (printf "%s.%s=%s" $name $field (include "mooring.text" $inner)) }}
{{- end }}
{{- else }}
{{- $items = append $items (printf "%s=%s" $name (include "mooring.text" $value)) }}
{{- end }}
{{- end }}
{{- join "," $items }}
{{- end }}

{{/* The names in extraEnv, as a YAML list. */}}
{{- define "mooring.extraEnvNames" -}}
{{- range .Values.extraEnv }}
- {{ .name | quote }}
{{- end }}
{{- end }}

{{/* A flag would override its variable, so one that extraEnv sets is left out. */}}
{{- define "mooring.args" -}}
{{- $taken := include "mooring.extraEnvNames" . | fromYamlArray }}
{{- range include "mooring.flags" . | fromYamlArray }}
{{- $flag := regexFind "^[^=]*" . | trimPrefix "--" }}
{{- if not (has (print "MOORING_" (replace "-" "_" $flag | upper)) $taken) }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "mooring.flags" -}}
{{- with .Values -}}
- --cloud-provider={{ required "set provider: the chart's values.yaml lists them" .provider }}
- {{ include "mooring.literal" (print "--cluster-name=" .clusterName) }}
{{- if include "mooring.servicesOnly" $ }}
{{- if .controllers }}
{{- fail "controllers cannot be set with loadBalancerClass or servicesOnly: only the service controller runs" }}
{{- end }}
{{- with .loadBalancerClass }}
- --load-balancer-class={{ . }}
{{- end }}
- --controllers=service
{{- else if .controllers }}
- --controllers={{ join "," .controllers }}
{{- end }}
{{- with .inheritFrom }}
- --inherit-from={{ . }}
{{- end }}
{{- with .trustedNamespaces }}
- --trusted-namespaces={{ join "," . }}
{{- end }}
- --default-deletion-policy={{ .defaultDeletionPolicy }}
{{- if not (kindIs "invalid" .maxRetained) }}
- --max-retained={{ int .maxRetained }}
{{- end }}
{{- with include "mooring.text" .deletionGrace }}
- --deletion-grace={{ . }}
{{- end }}
{{- with include "mooring.text" .addressReservation }}
- --address-reservation={{ . }}
{{- end }}
{{- with include "mooring.balancerDefaults" .balancerDefaults }}
- --balancer-defaults={{ . }}
{{- end }}
{{- with .maxConnectionLimit }}
- --max-connection-limit={{ int . }}
{{- end }}
- --max-node-deletions={{ int .maxNodeDeletions }}
- --sweep-share={{ int .sweepShare }}
- --listen={{ include "mooring.listenAddress" $ }}
- --leader-elect-resource-name={{ include "mooring.leaseName" $ }}
- --leader-elect-resource-namespace={{ .leaderElection.leaseNamespace }}
- --leader-elect-lease-duration={{ .leaderElection.leaseDuration }}
- --leader-elect-renew-deadline={{ .leaderElection.renewDeadline }}
- --leader-elect-retry-period={{ .leaderElection.retryPeriod }}
- --logging-format={{ .logging.format }}
- --v={{ int .logging.verbosity }}
{{- end }}
{{- end }}

{{/*
Each provider's file in providers/ defines mooring.env.NAME, which adds its variables to `.env`.
It gets its own `.values`, and the folder of the mounted Secret as `.secret`.
*/}}
{{- define "mooring.env" -}}
{{- $env := dict "OTEL_EXPORTER_OTLP_ENDPOINT" .Values.tracing.endpoint }}
{{- with get .Values .Values.provider }}
  {{- $_ := include (print "mooring.env." $.Values.provider) (dict "env" $env "values" . "secret" "/etc/mooring/secret/") }}
{{- end }}
{{- if .Values.apiServer.host }}
  {{- $_ := set $env "KUBERNETES_SERVICE_HOST" .Values.apiServer.host }}
  {{- $_ := set $env "KUBERNETES_SERVICE_PORT" (include "mooring.text" .Values.apiServer.port) }}
{{- end }}
{{- /* Mooring refuses NAME beside NAME_FILE, so either one in extraEnv replaces both. */}}
{{- range include "mooring.extraEnvNames" . | fromYamlArray }}
  {{- $env = omit $env (trimSuffix "_FILE" .) (print (trimSuffix "_FILE" .) "_FILE") }}
{{- end }}
{{- range $name, $value := $env }}
{{- if $value }}
- name: {{ $name }}
  value: {{ include "mooring.literal" $value }}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
