{{- /* The parentheses are for --reuse-values from a release that had no such value. */}}
{{- $served := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- if and (include "mooring.enabled" .) (.Values.admissionPolicy).enabled $served }}
{{- $metadata := omit (include "mooring.metadata" . | fromYaml) "namespace" }}
{{- $spec := .Files.Get "files/admission-policy.yaml" | fromYaml }}
{{- $class := printf "object.spec.?loadBalancerClass.orValue('') == %q" (.Values.loadBalancerClass | default "") }}
{{- $_ := set $spec "matchConditions" (append $spec.matchConditions (dict "name" "class" "expression" $class)) }}
{{- $_ := set $spec "variables" (prepend $spec.variables (dict "name" "provider" "expression" (quote .Values.provider))) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $metadata.name }}
  validationActions: [Warn]
{{- end }}
