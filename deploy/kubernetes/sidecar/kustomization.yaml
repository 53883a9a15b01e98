# Adds drain-agent, as a native sidecar, to each workload that has the label `drain-agent: enabled`.
# A patch cannot look at a pod as `drain-agent inject` does, so prefer that. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - app-hook.yaml

patches:
  - path: checks.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: drain-agent=enabled,drain-agent/checked=true
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: drain-agent=enabled
  - path: timings.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: drain-agent=enabled,drain-agent/checked=true
  - path: ports.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: drain-agent=enabled,drain-agent/checked=true

# A patch would have to know the app container's name, or overwrite its postStart hook too.
replacements:
  - source:
      kind: AppHook
      fieldPath: preStop
    targets:
      - select: {kind: Deployment, labelSelector: drain-agent=enabled}
        fieldPaths: [spec.template.spec.containers.0.lifecycle.preStop]
        options: {create: true}
      - select: {kind: StatefulSet, labelSelector: drain-agent=enabled}
        fieldPaths: [spec.template.spec.containers.0.lifecycle.preStop]
        options: {create: true}
      - select: {kind: DaemonSet, labelSelector: drain-agent=enabled}
        fieldPaths: [spec.template.spec.containers.0.lifecycle.preStop]
        options: {create: true}
