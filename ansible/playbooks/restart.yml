# ansible-playbook --become -i inventory pcmk_restart.cluster.restart -e resource=galera-bundle
- name: Restart a resource on every cluster of the inventory
  hosts: all
  gather_facts: false
  tasks:
    - name: Roll
      block:
        - name: Restart this node's replica, unless it is the primary
          pcmk_restart.cluster.run:
            command: restart
            resources: "{{ resource }}"
            primary: skip
          register: first

        # Last, so that the role moves only once, and to a replica that has restarted.
        - name: Restart the primary
          pcmk_restart.cluster.run:
            command: restart
            resources: "{{ resource }}"
          when: first.reason == "primary-skipped"

        - name: Wait until the whole resource is ready
          pcmk_restart.cluster.run:
            command: wait
            resources: "{{ resource }}"

      always:
        - name: Look at this node's cluster
          pcmk_restart.cluster.run:
            command: status
            resources: "{{ resource }}"
          register: status

        - name: Summary
          ansible.builtin.debug:
            msg: "{{ status.msg }}"
