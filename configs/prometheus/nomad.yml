# Scrapes the agents of services with `provider = "nomad"`. Merge it into your prometheus.yml.
# It needs Prometheus 2.37 or newer.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: drain-agent
    nomad_sd_configs:
      # Add one entry for each namespace. With ACLs, add a token that has read-job.
      - server: http://127.0.0.1:4646
        namespace: default
        refresh_interval: 15s
    relabel_configs:
      # `inject` puts the admin port in a tag of the app's service.
      # In the example jobs, the admin port is a service of its own, tagged drain-agent.
      - source_labels: [__meta_nomad_tags]
        regex: '.*,(?:drain-agent|drain_agent_admin_port=\d+),.*'
        action: keep
      - source_labels: [__address__, __meta_nomad_tags]
        regex: '(.+):\d+;.*,drain_agent_admin_port=(\d+),.*'
        replacement: $1:$2
        target_label: __address__
      # The rules and the dashboard group by this label.
      - source_labels: [__meta_nomad_service]
        target_label: app
      - source_labels: [__meta_nomad_service, __meta_nomad_tags]
        regex: '(.+)-(?:admin|drain);.*,drain-agent,.*'
        target_label: app

  # The results of final drains. Use the address in DRAIN_PUSHGATEWAY_URL.
  - job_name: pushgateway
    honor_labels: true
    static_configs:
      - targets: [pushgateway:9091]
