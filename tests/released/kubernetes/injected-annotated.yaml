apiVersion: apps/v1
kind: StatefulSet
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
        drain-agent/shell: /bin/sh
        drain-agent/also-hold: db
        drain-agent/min-delay: 9s
        drain-agent/memory-limit: 1Gi
        drain-agent/ports-on-app: 'true'
        drain-agent/injected: '{"app":"web","held":["web","db"],"ports":{"http":"http-app","grpc":"grpc-app"},"variables":["DRAIN_TLS_CERT","DRAIN_TLS_KEY","DRAIN_STREAM_GRACE"]}'
    spec:
      containers:
      - name: web
        image: web
        ports:
        - name: http-app
          containerPort: 8080
        - name: grpc-app
          containerPort: 8081
        - name: http
          containerPort: 7710
        - name: grpc
          containerPort: 7712
        lifecycle:
          preStop:
            exec:
              command:
              - /bin/sh
              - "-c"
              - 'n=0; while [ ! -e /run/drain-agent-hooks/released ] && [ $n -lt 41 ] && { [ $n -lt 5 ] || [ -e /run/drain-agent-hooks/draining ]; }; do sleep 1; n=$((n + 1)); done; exec "$@"'
              - after-the-drain
              - nginx
              - -s
              - quit
        volumeMounts:
        - name: tls
          mountPath: /tls
        - name: drain-agent-hooks
          mountPath: /run/drain-agent-hooks
          readOnly: true
      - name: db
        image: db
        ports:
        - containerPort: 5432
          name: db
        lifecycle:
          preStop:
            httpGet:
              path: /wait
              port: 7711
      volumes:
      - name: tls
        secret:
          secretName: tls
      - name: drain-agent-hooks
        emptyDir: {}
      initContainers:
      - name: drain-agent
        image: agent-image
        restartPolicy: Always
        env:
        - name: DRAIN_LISTEN
          value: "7710"
        - name: DRAIN_APP_ADDRESS
          value: "8080"
        - name: DRAIN_PORTS__GRPC__LISTEN
          value: "7712"
        - name: DRAIN_PORTS__GRPC__APP_ADDRESS
          value: "8081"
        - name: DRAIN_APP_SOURCE
          value: local
        - name: DRAIN_HOLD
          value: "10s"
        - name: DRAIN_TIMEOUT
          value: "39s"
        - name: DRAIN_STREAM_GRACE
          value: "3s"
        - name: DRAIN_HANDOVER
          value: "0s"
        - name: DRAIN_REPORT_FILE
          value: /dev/termination-log
        - name: DRAIN_TLS_CERT
          value: /tls/tls.crt
        - name: DRAIN_TLS_KEY
          value: /tls/tls.key
        - name: DRAIN_MIN_DELAY
          value: "9s"
        ports:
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
              - sh
              - "-c"
              - 'cd /run/drain-agent-hooks; touch draining; drain-agent drain & python -c "$1" && touch released; rm draining; wait'
              - sh
              - "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7711); c.request('GET', '/wait'); c.getresponse()"
        volumeMounts:
        - name: tls
          mountPath: /tls
          readOnly: true
        - name: drain-agent-hooks
          mountPath: /run/drain-agent-hooks
        resources:
          requests:
            cpu: "100m"
            memory: "96Mi"
          limits:
            memory: "1Gi"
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
      terminationGracePeriodSeconds: 71
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    drain-agent/injected: '{"targets":[81],"was":{"81.targetPort":" 8081"}}'
spec:
  selector:
    app: web
  ports:
  - name: p0
    port: 80
    targetPort: http
  - name: p1
    port: 81
    targetPort: grpc
  - name: p2
    port: 82
    targetPort: db
