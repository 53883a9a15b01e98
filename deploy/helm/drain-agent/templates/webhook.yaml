apiVersion: v1
kind: Service
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "drain-agent.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: webhook
---
# The controller fills in caBundle. A rendered one would differ each time, and Argo CD would never settle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "drain-agent.clusterMetadata" . | nindent 2 }}
webhooks:
  - name: inject.drain-agent.local
    admissionReviewVersions: [v1]
    sideEffects: None
    # A pod without the agent keeps its port's name, so its Service still reaches it.
    failurePolicy: Ignore
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    clientConfig:
      service:
        name: {{ include "drain-agent.name" . }}
        namespace: {{ .Release.Namespace | quote }}
        path: /mutate
        port: 443
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    objectSelector:
      matchLabels:
        drain-agent/inject: "true"
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
        {{- with .Values.namespaces }}
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson . }}
        {{- end }}
