# Use this instead of ../sidecar on a cluster without native sidecars. The agent becomes the pod's
# last ordinary container, and both containers keep their hooks.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
  - ../sidecar

patches:
  - target:
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: drain-agent=enabled
    patch: |-
      - op: test
        path: /spec/template/spec/initContainers/0/name
        value: drain-agent
      - op: remove
        path: /spec/template/spec/initContainers/0/restartPolicy
      - op: move
        from: /spec/template/spec/initContainers/0
        path: /spec/template/spec/containers/-
