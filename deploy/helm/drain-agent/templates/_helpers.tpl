{{/* Every object has this name. Cluster-wide ones do too, so two releases need different release names. */}}
{{- define "drain-agent.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- ternary $release (printf "drain-agent-%s" $release) (hasPrefix "drain-agent" $release) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "drain-agent.selector" -}}
app.kubernetes.io/name: drain-agent-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "drain-agent.labels" -}}
{{ include "drain-agent.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "drain-agent.clusterMetadata" -}}
name: {{ include "drain-agent.name" . }}
labels:
  {{- include "drain-agent.labels" . | nindent 2 }}
{{- end }}

{{- define "drain-agent.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "drain-agent.clusterMetadata" . }}
{{- end }}

{{- define "drain-agent.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "drain-agent.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Helm reads a tag of digits in a values file as a float, which would print as 2.026e+07. */}}
{{- define "drain-agent.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}:{{ ternary (int64 $tag) $tag (kindIs "float64" $tag) }}
{{- end }}
