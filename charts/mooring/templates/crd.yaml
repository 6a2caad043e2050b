{{- /* A template, since Helm never upgrades what is in a chart's crds/ folder. */}}
{{- if and (include "mooring.enabled" .) .Values.crd.install }}
{{- $crd := .Files.Get "files/l4balancers.mooring.dev.yaml" | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- merge $crd (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
