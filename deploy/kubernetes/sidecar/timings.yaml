# For a checked workload, which had the default grace period of 30 s.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 67 # DRAIN_TIMEOUT + 2 s + the app's 30 s
      initContainers:
        - name: drain-agent
          env:
            - name: DRAIN_TIMEOUT
              value: 35s # the minimum delay, and the 30 s that a request had
            - name: DRAIN_HANDOVER
              value: 0s
