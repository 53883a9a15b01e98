# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a pushed bad drain alerts for 15 minutes, though a clean one follows
    interval: 1m
    input_series:
      - series: drain_agent_final_timestamp_seconds{app="web", outcome="forced", withdrawal="confirmed"}
        values: _x5 300x30
      - series: drain_agent_final_timestamp_seconds{app="web", outcome="clean", withdrawal="confirmed"}
        values: _x5 301x30
      - series: drain_agent_final_timestamp_seconds{app="api", outcome="clean", withdrawal="unconfirmed"}
        values: _x5 300x30
    alert_rule_test:
      - alertname: DrainForcedConnections
        eval_time: 6m
        exp_alerts: &forced
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: A drain of web cut connections.
              description: The report in the agent's log names the protocol. If requests outlived the deadline, raise DRAIN_TIMEOUT.
      - alertname: DrainWithdrawalUnconfirmed
        eval_time: 6m
        exp_alerts: &unconfirmed
          - exp_labels: {app: api, severity: warning}
            exp_annotations:
              summary: Consul did not confirm that a draining instance of api was taken out.
              description: Run drain-agent validate beside the app to check Consul and the token.
      - {alertname: DrainForcedConnections, eval_time: 21m}
      - {alertname: DrainWithdrawalUnconfirmed, eval_time: 21m}

  - name: a bad drain of an agent that stays up alerts, and a clean one does not
    interval: 1m
    input_series:
      - series: drain_agent_drains_total{app="web", instance="a", outcome="forced", withdrawal="none"}
        values: 0x19 1x30
      - series: drain_agent_drains_total{app="api", instance="b", outcome="clean", withdrawal="unconfirmed"}
        values: 0x19 1x30
      - series: drain_agent_drains_total{app="shop", instance="c", outcome="clean", withdrawal="confirmed"}
        values: 0+1x50
    alert_rule_test:
      - {alertname: DrainForcedConnections, eval_time: 19m}
      - {alertname: DrainForcedConnections, eval_time: 21m, exp_alerts: *forced}
      - {alertname: DrainWithdrawalUnconfirmed, eval_time: 21m, exp_alerts: *unconfirmed}
      - {alertname: DrainForcedConnections, eval_time: 37m}

  - name: a bad drain before the first scrape alerts too
    interval: 1m
    input_series:
      - series: drain_agent_drains_total{app="web", instance="a", outcome="forced", withdrawal="none"}
        values: 1x30
      - series: drain_agent_drains_total{app="api", instance="b", outcome="clean", withdrawal="unconfirmed"}
        values: 1x30
    alert_rule_test:
      - {alertname: DrainForcedConnections, eval_time: 1m, exp_alerts: *forced}
      - {alertname: DrainWithdrawalUnconfirmed, eval_time: 1m, exp_alerts: *unconfirmed}
      - {alertname: DrainForcedConnections, eval_time: 17m}

  - name: failed starts alert, whether before the first scrape or later
    interval: 1m
    input_series:
      - series: drain_agent_app_failed_starts_total{app="web", instance="a"}
        values: 2x24 3x5
      - series: drain_agent_app_failed_starts_total{app="api", instance="b"}
        values: 0x30
    alert_rule_test:
      - alertname: DrainAppFailedStarts
        eval_time: 1m
        exp_alerts: &failed
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: web came up and then failed before it was ready.
              description: Read the app's log. An instance gets no traffic until the app stays healthy.
      - {alertname: DrainAppFailedStarts, eval_time: 20m}
      - {alertname: DrainAppFailedStarts, eval_time: 26m, exp_alerts: *failed}

  - name: all ports and protocols count towards the connection limit
    interval: 1m
    input_series:
      - series: drain_agent_connections{app="web", instance="a", port="main", protocol="http1"}
        values: 50x10
      - series: drain_agent_connections{app="web", instance="a", port="grpc", protocol="http2"}
        values: 40x10
      - series: drain_agent_max_connections{app="web", instance="a"}
        values: 100x10
      - series: drain_agent_connections{app="web", instance="b", port="main", protocol="http1"}
        values: 70x10
      - series: drain_agent_max_connections{app="web", instance="b"}
        values: 100x10
    alert_rule_test:
      - {alertname: DrainNearConnectionLimit, eval_time: 4m}
      - alertname: DrainNearConnectionLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {app: web, instance: a, severity: warning}
            exp_annotations:
              summary: web on a is at 90% of its connection limit.
              description: At the limit the agent stops accepting. Add instances, or raise DRAIN_MAX_CONNECTIONS and the file limit.

  - name: a missing registration alerts only while the instance is serving
    interval: 1m
    input_series:
      - series: drain_agent_consul_service_registered{instance="a", service="web"}
        values: 0x5
      - series: drain_agent_phase{instance="a", phase="serving"}
        values: 1x5
      - series: drain_agent_consul_service_registered{instance="b", service="web"}
        values: 0x5
      - series: drain_agent_phase{instance="b", phase="serving"}
        values: 0x5
    alert_rule_test:
      - alertname: DrainServiceNotRegistered
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, service: web, severity: warning}
            exp_annotations:
              summary: a is serving, but web is not registered in Consul.
              description: drain-agent status shows Consul's latest error.

  - name: each pushed problem has its own alert, for 15 minutes
    interval: 1m
    input_series:
      - series: drain_agent_final_timestamp_seconds{app="web"}
        values: _x5 300x30
      - series: drain_agent_final_problem{app="web", problem="listeners_closed_early"}
        values: _x5 1x30
      - series: drain_agent_final_problem{app="web", problem="app_stopped_first"}
        values: _x5 0x30
      - series: drain_agent_final_bypassed_connections{app="web"}
        values: _x5 0x30
      - series: drain_agent_final_timestamp_seconds{app="api"}
        values: _x5 300x30
      - series: drain_agent_final_problem{app="api", problem="listeners_closed_early"}
        values: _x5 0x30
      - series: drain_agent_final_problem{app="api", problem="app_stopped_first"}
        values: _x5 1x30
      - series: drain_agent_final_bypassed_connections{app="api"}
        values: _x5 0x30
      - series: drain_agent_final_timestamp_seconds{app="shop"}
        values: _x5 300x30
      - series: drain_agent_final_problem{app="shop", problem="listeners_closed_early"}
        values: _x5 0x30
      - series: drain_agent_final_problem{app="shop", problem="app_stopped_first"}
        values: _x5 0x30
      - series: drain_agent_final_bypassed_connections{app="shop"}
        values: _x5 4x30
    alert_rule_test:
      - alertname: DrainListenersClosedEarly
        eval_time: 6m
        exp_alerts: &closed_early
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: A load balancer kept sending clients to a draining instance of web until it refused them.
              description: Point the load balancer's check at /readyz, and make sure that it has another instance to go to.
      - alertname: DrainAppStoppedFirst
        eval_time: 6m
        exp_alerts: &stopped_first
          - exp_labels: {app: api, severity: warning}
            exp_annotations:
              summary: An instance of api stopped before its drain was over.
              description: Unless the app crashed, nothing holds its stop signal back. Check the preStop hook, the launcher or the leader task.
      - alertname: DrainBypassed
        eval_time: 6m
        exp_alerts: &bypassed
          - exp_labels: {app: shop, severity: info}
            exp_annotations:
              summary: Some connections to shop do not pass through the agent, and are not drained.
              description: Unless they are scrapers or checks, point the service at DRAIN_LISTEN.
      - {alertname: DrainListenersClosedEarly, eval_time: 21m}
      - {alertname: DrainAppStoppedFirst, eval_time: 21m}
      - {alertname: DrainBypassed, eval_time: 21m}

  - name: so has each problem of an agent that stays up
    interval: 1m
    input_series:
      - series: drain_agent_problems_total{app="web", problem="listeners_closed_early"}
        values: 0x19 1x30
      - series: drain_agent_problems_total{app="api", problem="app_stopped_first"}
        values: _x20 1x30
      - series: drain_agent_bypassed_connections_total{app="shop"}
        values: 0x19 4x30
    alert_rule_test:
      - {alertname: DrainListenersClosedEarly, eval_time: 19m}
      - {alertname: DrainAppStoppedFirst, eval_time: 19m}
      - {alertname: DrainBypassed, eval_time: 19m}
      - {alertname: DrainListenersClosedEarly, eval_time: 21m, exp_alerts: *closed_early}
      - {alertname: DrainAppStoppedFirst, eval_time: 21m, exp_alerts: *stopped_first}
      - {alertname: DrainBypassed, eval_time: 21m, exp_alerts: *bypassed}
      - {alertname: DrainListenersClosedEarly, eval_time: 40m}
      - {alertname: DrainAppStoppedFirst, eval_time: 40m}
      - {alertname: DrainBypassed, eval_time: 40m}

  - name: a hold alerts only if it runs out
    interval: 1m
    input_series:
      - series: drain_agent_holds_total{app="web", result="ran_out"}
        values: 0x19 1x30
      - series: drain_agent_holds_total{app="api", result="recovered"}
        values: 0+1x50
    alert_rule_test:
      - {alertname: DrainHoldRanOut, eval_time: 19m}
      - alertname: DrainHoldRanOut
        eval_time: 21m
        exp_alerts:
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: An instance of web did not come back within DRAIN_HOLD.
              description: Read the app's log. If it only starts slowly, raise DRAIN_HOLD or shorten the platform's restart delay.
      - {alertname: DrainHoldRanOut, eval_time: 40m}

  - name: a certificate alerts a week before it expires, until it is replaced
    interval: 1m
    input_series:
      - series: drain_agent_certificate_expiry_timestamp_seconds{app="web", port="main"}
        values: 605400x20 9000000x20
      - series: drain_agent_certificate_reload_failures_total{app="web", port="main"}
        values: 0x15 1x30
    alert_rule_test:
      - {alertname: DrainCertificateExpiring, eval_time: 9m}
      - {alertname: DrainCertificateReloadFailed, eval_time: 9m}
      - alertname: DrainCertificateExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: {app: web, port: main, severity: warning}
            exp_annotations:
              summary: The certificate of web on port main expires within 7 days.
              description: Replace the files. The agent reads them again without a restart.
      - alertname: DrainCertificateReloadFailed
        eval_time: 17m
        exp_alerts:
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: An agent of web could not use its changed certificate files.
              description: It keeps the last good pair, but could not start with these files. Its log names the wrong one.
      - {alertname: DrainCertificateExpiring, eval_time: 35m}
      - {alertname: DrainCertificateReloadFailed, eval_time: 35m}

  - name: each sign of a possible loss alerts, whether it is pushed or scraped
    interval: 1m
    input_series:
      - series: drain_agent_final_timestamp_seconds{app="web", outcome="clean", withdrawal="none"}
        values: 0x60
      - series: drain_agent_final_unsure{app="web", outcome="clean", withdrawal="none"}
        values: 1x60
      - series: drain_agent_unsure_total{app="web", instance="a"}
        values: 0x29 1x30
      - series: drain_agent_final_undelivered_messages{app="web", outcome="clean", withdrawal="none"}
        values: 1x60
      - series: drain_agent_undelivered_messages_total{app="web", instance="a"}
        values: 0x29 1x30
      - series: drain_agent_final_problem{app="web", outcome="clean", withdrawal="none", problem="clients_cut_in_front"}
        values: 1x60
      - series: drain_agent_problems_total{app="web", instance="a", problem="clients_cut_in_front"}
        values: 0x29 1x30
      - series: drain_agent_final_problem{app="web", outcome="clean", withdrawal="none", problem="open_files_limit"}
        values: 1x60
      - series: drain_agent_problems_total{app="web", instance="a", problem="max_connections_limit"}
        values: 0x29 1x30
    alert_rule_test:
      - alertname: DrainUnsure
        eval_time: 1m
        exp_alerts: &DrainUnsure
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: A drain of web ended connections on a guess, and may have lost calls.
              description: Search the agent's log for "unsure". That line names the kind of connection and the setting that settles it.
      - {alertname: DrainUnsure, eval_time: 20m}
      - {alertname: DrainUnsure, eval_time: 31m, exp_alerts: *DrainUnsure}
      - {alertname: DrainUnsure, eval_time: 50m}
      - alertname: DrainUndeliveredMessages
        eval_time: 1m
        exp_alerts: &DrainUndeliveredMessages
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: A drain of web could not deliver messages that the app sent.
              description: The app sent them after a WebSocket or a long poll had been closed. If they were answers, raise DRAIN_TIMEOUT or unset DRAIN_WS_REPLY_WAIT.
      - {alertname: DrainUndeliveredMessages, eval_time: 20m}
      - {alertname: DrainUndeliveredMessages, eval_time: 31m, exp_alerts: *DrainUndeliveredMessages}
      - {alertname: DrainUndeliveredMessages, eval_time: 50m}
      - alertname: DrainClientsCutInFront
        eval_time: 1m
        exp_alerts: &DrainClientsCutInFront
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: The clients of web were cut by a proxy in front of the agent.
              description: Keep the mesh's proxy running until the drain ends. On Nomad, use alloc stop or alloc restart -task.
      - {alertname: DrainClientsCutInFront, eval_time: 20m}
      - {alertname: DrainClientsCutInFront, eval_time: 31m, exp_alerts: *DrainClientsCutInFront}
      - {alertname: DrainClientsCutInFront, eval_time: 50m}
      - alertname: DrainLostClientsAtLimit
        eval_time: 1m
        exp_alerts: &DrainLostClientsAtLimit
          - exp_labels: {app: web, severity: warning}
            exp_annotations:
              summary: A drain of web lost clients at a limit on connections.
              description: The report names the limit. Raise the hard limit on open files, or DRAIN_MAX_CONNECTIONS.
      - {alertname: DrainLostClientsAtLimit, eval_time: 20m}
      - {alertname: DrainLostClientsAtLimit, eval_time: 31m, exp_alerts: *DrainLostClientsAtLimit}
      - {alertname: DrainLostClientsAtLimit, eval_time: 50m}
