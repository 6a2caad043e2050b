{{- define "mooring.env.hosts" -}}
{{- $_ := set .env "MOORING_HOSTS_MACHINES" (join "," .values.machines) }}
{{- $_ := set .env "MOORING_HOSTS_POOLS" (join "," .values.pools) }}
{{- if .values.addressPools }}
{{- $_ := set .env "MOORING_HOSTS_ADDRESS_POOLS" (toJson .values.addressPools) }}
{{- end }}
{{- $_ := set .env "MOORING_HOSTS_INTERFACE" .values.interface }}
{{- $_ := set .env "MOORING_HOSTS_ROUTER_ID" (include "mooring.text" .values.routerID) }}
{{- $_ := set .env "MOORING_HOSTS_FORGET" (join "," .values.forget) }}
{{- $_ := set .env "MOORING_HOSTS_PROBE" (toString (ne .values.probe false)) }}
{{- $_ := set .env "HOSTS_SSH_PRIVATE_KEY_FILE" (print .secret "ssh-privatekey") }}
{{- $_ := set .env "HOSTS_KNOWN_HOSTS_FILE" (print .secret "known_hosts") }}
{{- end }}
