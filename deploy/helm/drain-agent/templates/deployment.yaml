apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "drain-agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "drain-agent.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "drain-agent.name" . }}
      enableServiceLinks: false
      # The image names its user by number. OpenShift would refuse a fixed one here.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: {{ include "drain-agent.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --image={{ include "drain-agent.image" . }}
            - --namespace={{ .Release.Namespace }}
            - --name={{ include "drain-agent.name" . }}
            - --webhook-port={{ .Values.webhook.port }}
            {{- range .Values.namespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --external-certificate
            {{- else }}
            - --certificate-lifetime={{ .Values.certificate.lifetime }}
            {{- end }}
          ports:
            - name: webhook
              containerPort: {{ .Values.webhook.port }}
            - name: metrics
              containerPort: 8080
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "drain-agent.selector" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "drain-agent.selector" . | nindent 6 }}
---
# The controller keeps its list of running agents here. The chart owns the object so that uninstalling removes it.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "drain-agent.metadata" . | nindent 2 }}
