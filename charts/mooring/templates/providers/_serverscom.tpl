{{- define "mooring.env.serverscom" -}}
{{- $_ := set .env "SERVERSCOM_TOKEN_FILE" (print .secret .values.tokenKey) }}
{{- $_ := set .env "SERVERSCOM_BASE_URL" .values.baseURL }}
{{- $_ := set .env "SERVERSCOM_DEFAULT_LOCATION_ID" (include "mooring.text" .values.defaultLocationID) }}
{{- end }}
