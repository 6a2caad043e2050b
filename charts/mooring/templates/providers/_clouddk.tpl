{{/* What has no value is read from the Secret's key of the same name. */}}
{{- define "mooring.env.clouddk" -}}
{{- $settings := dict "CLOUDDK_API_KEY" "" "CLOUDDK_SSH_PRIVATE_KEY" "" "CLOUDDK_SSH_PUBLIC_KEY" ""
  "CLOUDDK_SSH_PREVIOUS_PRIVATE_KEY" ""
  "CLOUDDK_API_ENDPOINT" .values.apiEndpoint "CLOUDDK_DEFAULT_LOCATION" .values.defaultLocation
  "CLOUDDK_TEMPLATE" .values.template "CLOUDDK_PACKAGE" .values.package }}
{{- range $name, $value := $settings }}
{{- $_ := set $.env (ternary (print $name "_FILE") $name (not $value)) ($value | default (print $.secret $name)) }}
{{- end }}
{{- end }}
