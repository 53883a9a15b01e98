# Scrapes the controller, if you do not use the chart's PodMonitor. Merge it into your prometheus.yml.
# Prometheus's service account must be allowed to get, list and watch pods.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - controller_alerts.yml

scrape_configs:
  - job_name: drain-agent-controller
    # Each replica counts its own share of the drains, so scrape the pods and not their Service.
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: drain-agent-controller;metrics
        action: keep
