# Café 🙂, by hand.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
    selector:
        matchLabels: &labels
            app: web
    template:
        metadata:
            labels: *labels
            annotations:
              drain-agent/injected: '{"app":"web","held":["web"],"ports":{"http":"http-app"},"was":{"web.preStop":"  # for the balancer\n                            sleep:\n                                seconds: 9","initContainers":" [ ]","terminationGracePeriodSeconds":"   45","annotations":""}}'   # none yet
        spec:
            terminationGracePeriodSeconds: 92  # for uploads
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
                      - name: DRAIN_MIN_DELAY
                        value: "9s"
                      - name: DRAIN_TIMEOUT
                        value: "45s"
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

            containers:
                -   # the app
                    name: web
                    image: "web:1"
                    ports: [{name: 'http-app', containerPort: 8080},]
                    readinessProbe: &probe
                        httpGet: {path: /, port: "http-app"}
                    livenessProbe: *probe
                    lifecycle:
                        preStop:  # for the balancer
                            httpGet:
                              path: /wait
                              port: 7711  # measured
                    args:
                    - |+
                      keep these lines

# The end of the pod.
...
---
apiVersion: v1
kind: Service
metadata:
    name: web
    annotations:
      drain-agent/injected: '{"targets":[80],"was":{"80.targetPort":" 8080","annotations":" {}"}}'
spec:
    selector: {app: web}
    ports:
        - port: 80
          targetPort: http  # the app
---
