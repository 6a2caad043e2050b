{{- if include "mooring.enabled" . -}}
{{- $name := include "mooring.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "mooring.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, services], verbs: [get, list, watch]}
  {{- if not (include "mooring.servicesOnly" .) }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  # Finalizers go through the status too, so Mooring cannot change a Service's spec.
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [mooring.dev], resources: [l4balancers], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [mooring.dev], resources: [l4balancers/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Its UID is the cluster's ID.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # While the CRD is being deleted, balancers are kept.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [l4balancers.mooring.dev], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Values.leaderElection.leaseNamespace | quote }}
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "mooring.leaseName" . | quote }}], verbs: [get, update]}
  # Kubernetes cannot limit a create by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Values.leaderElection.leaseNamespace | quote }}
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lease}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
# Writing L4Balancers costs money and escapes Service quotas, so no built-in role gains that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [mooring.dev], resources: [l4balancers], verbs: [get, list, watch]}
{{- end }}
