apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # DRAIN_TIMEOUT + 2 s + the app's own shutdown. This leaves the app its usual 30 s, and some slack.
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: drain-agent
          image: drain-agent
          restartPolicy: Always
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DRAIN_LISTEN
              value: "7710"
            - name: DRAIN_APP_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['drain-agent/app-address']
            - name: DRAIN_APP_SOURCE
              value: local
            - name: DRAIN_HOLD
              value: 10s
            - name: DRAIN_TIMEOUT
              value: 20s
            - name: DRAIN_REPORT_FILE
              value: /dev/termination-log
          ports:
            - name: drain-traffic
              containerPort: 7710
            - name: drain-admin
              containerPort: 7711
          # A startup probe would delay the app's start, and a liveness probe's restart would cut every connection.
          readinessProbe:
            httpGet:
              path: /servingz
              port: 7711
            periodSeconds: 1
            timeoutSeconds: 3
          # A sidecar's SIGTERM comes only after the app has exited. Its hook fires at once.
          lifecycle:
            preStop:
              exec:
                command: [drain-agent, drain]
          resources:
            requests:
              cpu: 100m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            # OpenShift refuses a fixed user id. If your pod sets runAsUser to 0, patch in runAsUser: 65532 here.
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
