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
            annotations:   # none yet
        spec:
            terminationGracePeriodSeconds:   45  # for uploads
            initContainers: [ ]

            containers:
                -   # the app
                    name: web
                    image: "web:1"
                    ports: [{name: 'http', containerPort: 8080},]
                    readinessProbe: &probe
                        httpGet: {path: /, port: "http"}
                    livenessProbe: *probe
                    lifecycle:
                        preStop:  # for the balancer
                            sleep:
                                seconds: 9  # measured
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
    annotations: {}
spec:
    selector: {app: web}
    ports:
        - port: 80
          targetPort: 8080  # the app
---
