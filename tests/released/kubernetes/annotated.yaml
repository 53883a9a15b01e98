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
    spec:
      containers:
      - name: web
        image: web
        ports:
        - name: http
          containerPort: 8080
        - name: grpc
          containerPort: 8081
        lifecycle:
          preStop:
            exec:
              command:
              - nginx
              - -s
              - quit
        volumeMounts:
        - name: tls
          mountPath: /tls
      - name: db
        image: db
        ports:
        - containerPort: 5432
          name: db
      volumes:
      - name: tls
        secret:
          secretName: tls
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
  - name: p0
    port: 80
    targetPort: http
  - name: p1
    port: 81
    targetPort: 8081
  - name: p2
    port: 82
    targetPort: db
