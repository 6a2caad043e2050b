{{- if include "mooring.enabled" . -}}
{{- $onControlPlane := not (include "mooring.servicesOnly" .) -}}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $onControlPlane }}
metadata:
  {{- include "mooring.metadata" . | nindent 2 }}
spec:
  {{- if not $onControlPlane }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "mooring.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $own := .Values.podLabels | default dict }}
        {{- range $name, $value := include "mooring.selector" . | fromYaml }}
        {{- if and (hasKey $own $name) (ne (get $own $name) $value) }}
        {{- fail (printf "podLabels cannot change %s, by which the pods are selected" $name) }}
        {{- end }}
        {{- end }}
        {{- include "mooring.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "mooring.name" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # A new cluster has neither a pod network nor DNS.
      hostNetwork: {{ $onControlPlane }}
      dnsPolicy: {{ .Values.dnsPolicy | default (ternary "Default" "ClusterFirst" $onControlPlane) }}
      enableServiceLinks: false
      # Longer than a request to the cloud may take.
      terminationGracePeriodSeconds: 45
      {{- with include "mooring.pullSecrets" . }}
      imagePullSecrets:
        {{- nindent 8 . }}
      {{- end }}
      nodeSelector:
        {{- merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else if $onControlPlane }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "mooring.selector" . | nindent 20 }}
        {{- end }}
      {{- if or $onControlPlane .Values.tolerations }}
      tolerations:
        {{- if $onControlPlane }}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node-role.kubernetes.io/etcd, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- end }}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mooring
          image: {{ include "mooring.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "mooring.args" . | trim | nindent 12 }}
          env:
            {{- include "mooring.env" . | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ int .Values.listen.port }}, protocol: TCP}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            httpGet:
              {{- if $onControlPlane }}
              host: 127.0.0.1
              {{- end }}
              port: http
              path: {{ $path }}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: secret, mountPath: /etc/mooring/secret, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: secret
          secret:
            secretName: {{ required "set existingSecret to the Secret that holds the provider's credentials" .Values.existingSecret | quote }}
            defaultMode: 288 # 0440
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if not $onControlPlane }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "mooring.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "mooring.selector" . | nindent 6 }}
{{- end }}
{{- end }}
