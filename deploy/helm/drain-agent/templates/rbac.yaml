{{- $name := include "drain-agent.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
---
# In its own namespace: its certificate, and its list of running agents.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch{{ if not .Values.certManager.enabled }}, create, patch{{ end }}]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "drain-agent.subjects" . }}
---
# Cluster-wide: its own webhook's caBundle, the namespaces' labels, and policies that name ports.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "drain-agent.clusterMetadata" . | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [cilium.io]
    resources: [ciliumclusterwidenetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [crd.projectcalico.org]
    resources: [globalnetworkpolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "drain-agent.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "drain-agent.subjects" . }}
---
# In the namespaces that it serves, it writes Events and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}:workloads
  labels:
    {{- include "drain-agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [pods, services, limitranges]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io, crd.projectcalico.org]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [cilium.io]
    resources: [ciliumnetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies, peerauthentications]
    verbs: [list, watch]
  - apiGroups: [networking.istio.io]
    resources: [sidecars, envoyfilters]
    verbs: [list, watch]
  - apiGroups: [policy.linkerd.io]
    resources: [servers]
    verbs: [list, watch]
{{- range .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not . }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ $name }}:workloads
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "drain-agent.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $name }}:workloads"}
{{ include "drain-agent.subjects" $ }}
{{- end }}
