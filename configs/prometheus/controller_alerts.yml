# Load these only where the controller is installed.
# `x > 0 unless x offset 15m` finds a counter that rose before its first scrape.
groups:
  - name: drain-agent-controller
    rules:
      - alert: DrainControllerForcedDrain
        expr: |
          count by (namespace, workload) (
              increase(drain_agent_controller_drains_total{outcome="forced"}[15m]) > 0
            or (drain_agent_controller_drains_total{outcome="forced"} > 0 unless drain_agent_controller_drains_total{outcome="forced"} offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A drain of {{ $labels.namespace }}/{{ $labels.workload }} cut connections.
          description: The DrainForced Event on the workload says what was cut. Read it with kubectl describe.

      - alert: DrainControllerReportMissed
        expr: |
          count by (namespace, workload) (
              increase(drain_agent_controller_drains_total{outcome="missed"}[15m]) > 0
            or (drain_agent_controller_drains_total{outcome="missed"} > 0 unless drain_agent_controller_drains_total{outcome="missed"} offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A pod of {{ $labels.namespace }}/{{ $labels.workload }} stopped without a drain report.
          description: The ReportMissed Event on the workload names the pod. Look for a forced deletion, a lost node or an agent that ran out of memory.

      - alert: DrainControllerBypassed
        expr: |
          count by (namespace, workload) (
              increase(drain_agent_controller_bypassed_drains_total[15m]) > 0
            or (drain_agent_controller_bypassed_drains_total > 0 unless drain_agent_controller_bypassed_drains_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: Every client of a stopping pod of {{ $labels.namespace }}/{{ $labels.workload }} bypassed the agent.
          description: Those clients were not drained. Let each Service target the port's name, not its number.

      - alert: DrainControllerUnsureConnections
        expr: |
          count by (namespace, workload) (
              increase(drain_agent_controller_unsure_connections_total[15m]) > 0
            or (drain_agent_controller_unsure_connections_total > 0 unless drain_agent_controller_unsure_connections_total offset 15m)
          )
        labels:
          severity: info
        annotations:
          summary: A drain of {{ $labels.namespace }}/{{ $labels.workload }} ended connections without knowing that they were idle.
          description: The agent's log names the kind of connection, and the setting that would settle it.

      - alert: DrainControllerPodsWithoutAgent
        expr: max by (namespace, workload) (drain_agent_controller_pods_without_agent) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Labelled pods of {{ $labels.namespace }}/{{ $labels.workload }} have no agent.
          description: The NotInjected Event on the workload says what to change. Read it with kubectl describe.

      - alert: DrainControllerDown
        expr: absent(drain_agent_controller_build_info)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No drain-agent controller is running.
          description: New pods start without the agent, and drains are not recorded. Check the controller's Deployment.

      - alert: DrainControllerCertificateExpiring
        expr: min(drain_agent_controller_certificate_expiry_timestamp_seconds) - time() < 6 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The drain-agent webhook has no certificate, or one that is about to expire.
          description: Without one, new pods start without the agent. The controller's log says why it was not renewed.

      - alert: DrainControllerFailing
        expr: |
          sum(rate(drain_agent_controller_api_errors_total[5m])) > 0
          or sum(rate(drain_agent_controller_admissions_total{result="error"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The drain-agent controller keeps failing to reach the API server or to read pods.
          description: Its log has the errors.
