# promtool test rules controller_alerts_test.yml
rule_files:
  - controller_alerts.yml

tests:
  - name: A forced drain fires one alert, whichever replicas count it, and a clean one fires none
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_drains_total{instance="a", namespace="shop", workload="web", outcome="forced"}'
        values: 0x20 1x30
      - series: 'drain_agent_controller_drains_total{instance="b", namespace="shop", workload="web", outcome="forced"}'
        values: 0x21 1x29
      - series: 'drain_agent_controller_drains_total{instance="a", namespace="shop", workload="api", outcome="clean"}'
        values: 0+1x50
    alert_rule_test:
      - eval_time: 19m
        alertname: DrainControllerForcedDrain
        exp_alerts: []
      - eval_time: 23m
        alertname: DrainControllerForcedDrain
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: web}
            exp_annotations:
              summary: A drain of shop/web cut connections.
              description: The DrainForced Event on the workload says what was cut. Read it with kubectl describe.
      - eval_time: 23m
        alertname: DrainControllerReportMissed
        exp_alerts: []
      - eval_time: 45m
        alertname: DrainControllerForcedDrain
        exp_alerts: []

  - name: A replica that counts a missed report before its first scrape still fires
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_drains_total{instance="a", namespace="shop", workload="web", outcome="missed"}'
        values: _x20 1x30
    alert_rule_test:
      - eval_time: 21m
        alertname: DrainControllerReportMissed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: web}
            exp_annotations:
              summary: A pod of shop/web stopped without a drain report.
              description: The ReportMissed Event on the workload names the pod. Look for a forced deletion, a lost node or an agent that ran out of memory.
      - eval_time: 21m
        alertname: DrainControllerForcedDrain
        exp_alerts: []
      - eval_time: 45m
        alertname: DrainControllerReportMissed
        exp_alerts: []

  - name: A drain that every client bypassed
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_bypassed_drains_total{instance="a", namespace="shop", workload="web"}'
        values: 0x20 2x30
    alert_rule_test:
      - eval_time: 19m
        alertname: DrainControllerBypassed
        exp_alerts: []
      - eval_time: 23m
        alertname: DrainControllerBypassed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: web}
            exp_annotations:
              summary: Every client of a stopping pod of shop/web bypassed the agent.
              description: Those clients were not drained. Let each Service target the port's name, not its number.

  - name: Connections ended on a guess
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_unsure_connections_total{instance="a", namespace="shop", workload="web"}'
        values: 0x20 7x30
    alert_rule_test:
      - eval_time: 19m
        alertname: DrainControllerUnsureConnections
        exp_alerts: []
      - eval_time: 23m
        alertname: DrainControllerUnsureConnections
        exp_alerts:
          - exp_labels: {severity: info, namespace: shop, workload: web}
            exp_annotations:
              summary: A drain of shop/web ended connections without knowing that they were idle.
              description: The agent's log names the kind of connection, and the setting that would settle it.

  - name: Pods without the agent, which both replicas see
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_pods_without_agent{instance="a", namespace="shop", workload="web"}'
        values: 3x20
      - series: 'drain_agent_controller_pods_without_agent{instance="b", namespace="shop", workload="web"}'
        values: 3x20
    alert_rule_test:
      - eval_time: 5m
        alertname: DrainControllerPodsWithoutAgent
        exp_alerts: []
      - eval_time: 15m
        alertname: DrainControllerPodsWithoutAgent
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: web}
            exp_annotations:
              summary: Labelled pods of shop/web have no agent.
              description: The NotInjected Event on the workload says what to change. Read it with kubectl describe.

  - name: The controller is down only when every replica is
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_build_info{instance="a"}'
        values: 1x5 stale
      - series: 'drain_agent_controller_build_info{instance="b"}'
        values: 1x20 stale
    alert_rule_test:
      - eval_time: 19m
        alertname: DrainControllerDown
        exp_alerts: []
      - eval_time: 30m
        alertname: DrainControllerDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No drain-agent controller is running.
              description: New pods start without the agent, and drains are not recorded. Check the controller's Deployment.

  - name: One replica's certificate is not renewed
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_certificate_expiry_timestamp_seconds{instance="a"}'
        values: 22800x40
      - series: 'drain_agent_controller_certificate_expiry_timestamp_seconds{instance="b"}'
        values: 9000000x40
    alert_rule_test:
      - eval_time: 19m
        alertname: DrainControllerCertificateExpiring
        exp_alerts: []
      - eval_time: 35m
        alertname: DrainControllerCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The drain-agent webhook has no certificate, or one that is about to expire.
              description: Without one, new pods start without the agent. The controller's log says why it was not renewed.

  - name: Errors fire only when they last
    interval: 1m
    input_series:
      - series: 'drain_agent_controller_api_errors_total{instance="a"}'
        values: 0 0 3x20 4+1x20
    alert_rule_test:
      - eval_time: 14m
        alertname: DrainControllerFailing
        exp_alerts: []
      - eval_time: 40m
        alertname: DrainControllerFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The drain-agent controller keeps failing to reach the API server or to read pods.
              description: Its log has the errors.
