# Galera behind HAProxy. No member stops until HAProxy has stopped using it and its transactions have ended.
# On each node:
#
#     install -D -m 755 haproxy-backend /usr/local/bin/haproxy-backend
#     install -D -m 644 galera-behind-haproxy.yaml /etc/pcmk-restart/services.yaml
#
# restart, update, drain and undrain then run the hooks, with no option. The hooks run on the node where the
# command was typed, so each HAProxy must offer its runtime API to the other nodes:
#
#     global
#         stats socket ipv4@THIS_NODES_ADDRESS:9999 level admin
#     backend galera
#         server node-0 node-0:3306 check    # named as Pacemaker names the node
#         ...
#
# That API has no login. Let only the cluster's nodes reach its port.
services:
  - name: database
    resource: galera-bundle
    before_each: /usr/local/bin/haproxy-backend drain galera node-0:9999 node-1:9999 node-2:9999
    after_each: /usr/local/bin/haproxy-backend enable galera node-0:9999 node-1:9999 node-2:9999
