# Scrapes brokers over TLS, with a token. docs/monitoring.md says how to make the token.
# A relative path starts from this file's folder.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # The alerts TidelogDown and TidelogNotScraped look for this name.
  - job_name: tidelog
    scheme: https
    tls_config:
      ca_file: tidelog-ca.pem
    authorization:
      credentials_file: tidelog.token
    static_configs:
      # For a cluster, name every node, and not a load balancer.
      - targets: ["broker.example.com:7480"]
