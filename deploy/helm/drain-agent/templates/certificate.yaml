{{- $name := include "drain-agent.name" . }}
{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
spec:
  secretName: {{ $name }}
  duration: {{ .Values.certificate.lifetime }}
  commonName: drain-agent controller
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" $name "kind" "Issuer") | toJson }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The controller writes its certificate here. The chart owns the object so that uninstalling removes it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
type: Opaque
{{- end }}
