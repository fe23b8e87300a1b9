# An OpenStack control plane, laid out as TripleO deploys it. On each controller:
#
#     pcmk-restart apply openstack.yaml             # every step
#     pcmk-restart apply openstack.yaml --step 2    # or one at a time
#
# Puppet owns the bundles' definitions, so each service has `init.roll` and no `bundle`.
# The .pp files stand for your own, each of which includes that service's bundle profile.

x-puppet: &puppet
  ok_exit_codes: [0, 2] # with --detailed-exitcodes, 2 means that something changed
  roll: true
  timeout: 30m

x-service: &service
  ignore: ["*.bak", "*.rpmnew"]
  timeout: 10m

services:
  - <<: *service
    name: mysql
    resource: galera-bundle
    step: 2
    config: /var/lib/config-data/puppet-generated/mysql
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/mysql.pp]
    timeout: 30m # a replica may need a full state transfer

  - <<: *service
    name: rabbitmq
    resource: rabbitmq-bundle
    step: 2
    config: /var/lib/config-data/puppet-generated/rabbitmq
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/rabbitmq.pp]

  - <<: *service
    name: redis
    resource: redis-bundle
    step: 2
    config: /var/lib/config-data/puppet-generated/redis
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/redis.pp]
    primary: switchover

  - <<: *service
    name: haproxy
    resource: haproxy-bundle
    step: 2
    config: /var/lib/config-data/puppet-generated/haproxy
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/haproxy.pp]
    min_healthy: 10s

  # No files to watch: only a new definition or image restarts it.
  - <<: *service
    name: ovn_dbs
    resource: ovn-dbs-bundle
    step: 3
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/ovn_dbs.pp]

  # These two share a folder, so a change in it restarts both.
  - <<: *service
    name: cinder_volume
    resource: openstack-cinder-volume
    step: 5
    config: /var/lib/config-data/puppet-generated/cinder
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/cinder_volume.pp]

  - <<: *service
    name: cinder_backup
    resource: openstack-cinder-backup
    step: 5
    config: /var/lib/config-data/puppet-generated/cinder
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/cinder_backup.pp]

  - <<: *service
    name: manila_share
    resource: openstack-manila-share
    step: 5
    config: /var/lib/config-data/puppet-generated/manila
    init:
      <<: *puppet
      command: [puppet, apply, --detailed-exitcodes, /etc/puppet/bundles/manila_share.pp]
