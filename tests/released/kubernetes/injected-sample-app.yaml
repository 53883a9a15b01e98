apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
      annotations:
        drain-agent/injected: '{"app":"web","held":["web"],"ports":{"http":"http-app"}}'
    spec:
      containers:
      - name: web
        image: app-image
        ports:
        - containerPort: 8080
          name: http-app
        volumeMounts:
        - name: app
          mountPath: /app
        readinessProbe:
          httpGet:
            path: /health
            port: http-app
          periodSeconds: 1
          timeoutSeconds: 10
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          seccompProfile:
            type: RuntimeDefault
        lifecycle:
          preStop:
            httpGet:
              path: /wait
              port: 7711
      volumes:
      - name: app
        configMap:
          name: app
      initContainers:
      - name: drain-agent
        image: agent-image
        restartPolicy: Always
        env:
        - name: DRAIN_LISTEN
          value: "7710"
        - name: DRAIN_APP_ADDRESS
          value: "8080"
        - name: DRAIN_APP_SOURCE
          value: local
        - name: DRAIN_HOLD
          value: "10s"
        - name: DRAIN_TIMEOUT
          value: "35s"
        - name: DRAIN_STREAM_GRACE
          value: auto
        - name: DRAIN_HANDOVER
          value: "0s"
        - name: DRAIN_REPORT_FILE
          value: /dev/termination-log
        ports:
        - name: http
          containerPort: 7710
        - name: drain-admin
          containerPort: 7711
        startupProbe:
          httpGet:
            path: /livez
            port: 7711
          periodSeconds: 1
          failureThreshold: 60
        readinessProbe:
          httpGet:
            path: /servingz
            port: 7711
          periodSeconds: 1
          timeoutSeconds: 3
        lifecycle:
          preStop:
            exec:
              command:
              - drain-agent
              - drain
        resources:
          requests:
            cpu: "100m"
            memory: "96Mi"
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          seccompProfile:
            type: RuntimeDefault
      terminationGracePeriodSeconds: 67
  replicas: 2
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    drain-agent/injected: '{"targets":[8080],"was":{"8080.targetPort":" 8080"}}'
spec:
  selector:
    app: web
  ports:
  - port: 8080
    targetPort: http
