# A drain that ends in exit is known from the Pushgateway (drain_agent_final_*), and any other from the
# agent's own counters. `x > 0 unless x offset 15m` finds a counter that rose before its first scrape.
groups:
  - name: drain-agent
    rules:
      - alert: DrainForcedConnections
        expr: |
          count by (app) (
              time() - drain_agent_final_timestamp_seconds{outcome="forced"} < 15 * 60
            or increase(drain_agent_drains_total{outcome="forced"}[15m]) > 0
            or (drain_agent_drains_total{outcome="forced"} > 0 unless drain_agent_drains_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A drain of {{ $labels.app }} cut connections.
          description: The report in the agent's log names the protocol. If requests outlived the deadline, raise DRAIN_TIMEOUT.

      - alert: DrainUnsure
        expr: |
          count by (app) (
              (drain_agent_final_unsure > 0 and time() - drain_agent_final_timestamp_seconds < 15 * 60)
            or increase(drain_agent_unsure_total[15m]) > 0
            or (drain_agent_unsure_total > 0 unless drain_agent_unsure_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A drain of {{ $labels.app }} ended connections on a guess, and may have lost calls.
          description: Search the agent's log for "unsure". That line names the kind of connection and the setting that settles it.

      - alert: DrainUndeliveredMessages
        expr: |
          count by (app) (
              (drain_agent_final_undelivered_messages > 0 and time() - drain_agent_final_timestamp_seconds < 15 * 60)
            or increase(drain_agent_undelivered_messages_total[15m]) > 0
            or (drain_agent_undelivered_messages_total > 0 unless drain_agent_undelivered_messages_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A drain of {{ $labels.app }} could not deliver messages that the app sent.
          description: The app sent them after a WebSocket or a long poll had been closed. If they were answers, raise DRAIN_TIMEOUT or unset DRAIN_WS_REPLY_WAIT.

      - alert: DrainClientsCutInFront
        expr: |
          count by (app) (
              (drain_agent_final_problem{problem="clients_cut_in_front"} > 0
                and ignoring (problem) time() - drain_agent_final_timestamp_seconds < 15 * 60)
            or increase(drain_agent_problems_total{problem="clients_cut_in_front"}[15m]) > 0
            or (drain_agent_problems_total{problem="clients_cut_in_front"} > 0 unless drain_agent_problems_total{problem="clients_cut_in_front"} offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: The clients of {{ $labels.app }} were cut by a proxy in front of the agent.
          description: Keep the mesh's proxy running until the drain ends. On Nomad, use alloc stop or alloc restart -task.

      - alert: DrainLostClientsAtLimit
        expr: |
          count by (app) (
              (drain_agent_final_problem{problem=~".+_limit"} > 0
                and ignoring (problem) time() - drain_agent_final_timestamp_seconds < 15 * 60)
            or increase(drain_agent_problems_total{problem=~".+_limit"}[15m]) > 0
            or (drain_agent_problems_total{problem=~".+_limit"} > 0 unless drain_agent_problems_total{problem=~".+_limit"} offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A drain of {{ $labels.app }} lost clients at a limit on connections.
          description: The report names the limit. Raise the hard limit on open files, or DRAIN_MAX_CONNECTIONS.

      - alert: DrainWithdrawalUnconfirmed
        expr: |
          count by (app) (
              time() - drain_agent_final_timestamp_seconds{withdrawal="unconfirmed"} < 15 * 60
            or increase(drain_agent_drains_total{withdrawal="unconfirmed"}[15m]) > 0
            or (drain_agent_drains_total{withdrawal="unconfirmed"} > 0 unless drain_agent_drains_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: Consul did not confirm that a draining instance of {{ $labels.app }} was taken out.
          description: Run drain-agent validate beside the app to check Consul and the token.

      - alert: DrainAppFailedStarts
        expr: |
          count by (app) (
              increase(drain_agent_app_failed_starts_total[15m]) > 0
            or (drain_agent_app_failed_starts_total > 0 unless drain_agent_app_failed_starts_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.app }} came up and then failed before it was ready."
          description: Read the app's log. An instance gets no traffic until the app stays healthy.

      - alert: DrainNearConnectionLimit
        expr: sum without (port, protocol) (drain_agent_connections) / drain_agent_max_connections > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its connection limit."
          description: At the limit the agent stops accepting. Add instances, or raise DRAIN_MAX_CONNECTIONS and the file limit.

      - alert: DrainServiceNotRegistered
        expr: drain_agent_consul_service_registered == 0 and on (job, instance) drain_agent_phase{phase="serving"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is serving, but {{ $labels.service }} is not registered in Consul."
          description: drain-agent status shows Consul's latest error.

      - alert: DrainListenersClosedEarly
        expr: |
          count by (app) (
              (drain_agent_final_problem{problem="listeners_closed_early"} > 0
                and ignoring (problem) time() - drain_agent_final_timestamp_seconds < 15 * 60)
            or increase(drain_agent_problems_total{problem="listeners_closed_early"}[15m]) > 0
            or (drain_agent_problems_total{problem="listeners_closed_early"} > 0 unless drain_agent_problems_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A load balancer kept sending clients to a draining instance of {{ $labels.app }} until it refused them.
          description: Point the load balancer's check at /readyz, and make sure that it has another instance to go to.

      - alert: DrainAppStoppedFirst
        expr: |
          count by (app) (
              (drain_agent_final_problem{problem="app_stopped_first"} > 0
                and ignoring (problem) time() - drain_agent_final_timestamp_seconds < 15 * 60)
            or increase(drain_agent_problems_total{problem="app_stopped_first"}[15m]) > 0
            or (drain_agent_problems_total{problem="app_stopped_first"} > 0 unless drain_agent_problems_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: An instance of {{ $labels.app }} stopped before its drain was over.
          description: Unless the app crashed, nothing holds its stop signal back. Check the preStop hook, the launcher or the leader task.

      - alert: DrainBypassed
        expr: |
          count by (app) (
              (drain_agent_final_bypassed_connections > 0 and time() - drain_agent_final_timestamp_seconds < 15 * 60)
            or increase(drain_agent_bypassed_connections_total[15m]) > 0
            or (drain_agent_bypassed_connections_total > 0 unless drain_agent_bypassed_connections_total offset 15m)
          )
        labels:
          severity: info
        annotations:
          summary: Some connections to {{ $labels.app }} do not pass through the agent, and are not drained.
          description: Unless they are scrapers or checks, point the service at DRAIN_LISTEN.

      - alert: DrainHoldRanOut
        expr: |
          count by (app) (
              increase(drain_agent_holds_total{result="ran_out"}[15m]) > 0
            or (drain_agent_holds_total{result="ran_out"} > 0 unless drain_agent_holds_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: An instance of {{ $labels.app }} did not come back within DRAIN_HOLD.
          description: Read the app's log. If it only starts slowly, raise DRAIN_HOLD or shorten the platform's restart delay.

      - alert: DrainCertificateExpiring
        expr: min by (app, port) (drain_agent_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        labels:
          severity: warning
        annotations:
          summary: The certificate of {{ $labels.app }} on port {{ $labels.port }} expires within 7 days.
          description: Replace the files. The agent reads them again without a restart.

      - alert: DrainCertificateReloadFailed
        expr: |
          count by (app) (
              increase(drain_agent_certificate_reload_failures_total[15m]) > 0
            or (drain_agent_certificate_reload_failures_total > 0 unless drain_agent_certificate_reload_failures_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: An agent of {{ $labels.app }} could not use its changed certificate files.
          description: It keeps the last good pair, but could not start with these files. Its log names the wrong one.
