# The Prometheus of docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: weir
    # Scrape each worker, never a load balancer. This name resolves to all of them.
    dns_sd_configs:
      - names: [workers]
        type: A
        port: 8080
        refresh_interval: 10s
    # WEIR_VIEWER_TOKEN. Without it, only the series that name tenants are missing.
    authorization:
      credentials_file: /run/weir/viewer-token
