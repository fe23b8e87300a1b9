# A virtual IP in front of HAProxy, in front of Galera. On each node, at once or in turn:
#
#     pcmk-restart apply vip-proxy-database.yaml
#
# The virtual IP has no files of its own, so it is not listed. Pacemaker moves it with the proxy.
services:
  - name: database
    resource: galera-bundle
    step: 1
    config: /etc/galera
    ignore: ["*.bak", "*.rpmnew"]
    timeout: 15m # a replica may need a full state transfer

  - name: proxy
    resource: haproxy-bundle
    step: 2
    config: /etc/haproxy
    check: [haproxy, -c, -f, /etc/haproxy/haproxy.cfg] # a broken file stops here, before any restart
    bundle:
      image: registry.example/haproxy:2.8
      mounts:
        - {source: /etc/haproxy, target: /etc/haproxy, options: ro}
        - {source: /etc/pki/haproxy, target: /etc/pki/haproxy, options: ro}
        - {target: /etc/ssl/old-certs, state: absent}
    health: curl --fail --silent --max-time 5 "http://$PCMK_RESTART_NODE:8404/healthz"
    min_healthy: 10s
    after:
      - [logger, --tag, deploy, the proxy has restarted]

  # The same resource again: if the certificate and the configuration both change, it restarts once.
  - name: proxy-certificate
    resource: haproxy-bundle
    step: 2
    config: /etc/pki/haproxy
