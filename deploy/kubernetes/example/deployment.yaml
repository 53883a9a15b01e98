apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels:
    drain-agent: enabled # asks for the sidecar
    drain-agent/checked: "true" # fails the build if the component does not suit this pod
spec:
  replicas: 2
  strategy:
    rollingUpdate: # clients need somewhere to go before an old pod drains
      maxSurge: 100%
      maxUnavailable: 0
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
      annotations:
        drain-agent/app-address: "8080" # where the app listens
    spec:
      containers:
        - name: web
          image: my-app
          ports:
            - name: drain-traffic # the sidecar takes over this name
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /health
              port: 8080
            periodSeconds: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            runAsNonRoot: true # The image must name its user by number.
            seccompProfile:
              type: RuntimeDefault
