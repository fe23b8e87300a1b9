# ansible-playbook --become -i inventory pcmk_restart.cluster.patch -e patch_tasks=$PWD/upgrade.yml
- name: Check every node before any is touched
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  vars: &settings
    patch_node: "{{ pacemaker_node | default(inventory_hostname) }}"
    patch_program: "{{ pcmk_restart_executable | default(['pcmk-restart']) }}"
    patch_why: "{{ patch_comment | default('patching') }}"
  tasks:
    - name: Find the files of tasks, before anything stops
      ansible.builtin.assert:
        that:
          - patch_tasks is undefined or (patch_tasks is abs and patch_tasks is file)
          - reboot_tasks is undefined or (reboot_tasks is abs and reboot_tasks is file)
        fail_msg: Give patch_tasks and reboot_tasks as absolute paths of files on the controller.
        quiet: true

    - name: Check that this node can be drained
      pcmk_restart.cluster.run:
        command: drain
        node: "{{ patch_node }}"
        override: "{{ patch_override | default(omit) }}"
        allow_collateral: "{{ patch_allow_collateral | default(omit) }}"
        preflight: true
        executable: "{{ patch_program }}"
      changed_when: false
      register: patch_plan

    # A Pacemaker Remote node has no Corosync to answer.
    - name: Ask Corosync whether this node uses a quorum device
      ansible.builtin.command: corosync-cmapctl quorum.
      environment:
        PATH: /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
      check_mode: false
      changed_when: false
      failed_when: false
      register: patch_corosync

    - name: Note what this node needs after its reboot
      ansible.builtin.set_fact:
        patch_is_remote: "{{ patch_corosync.rc != 0 }}"
        patch_has_device: "{{ 'quorum.device.model' in patch_corosync.stdout | default('') }}"
        # As Pacemaker spells it, which may be with or without a domain.
        patch_name: "{{ patch_plan.outcomes | map(attribute='resource') | first | default(patch_node) }}"

- name: Patch and reboot the nodes, one at a time
  hosts: all
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars: *settings
  tasks:
    - name: Read the cluster
      pcmk_restart.cluster.run:
        command: status
        executable: "{{ patch_program }}"
      register: patch_before

    - name: Stop if a service is down
      vars:
        patch_roles: "{{ item.replicas | selectattr('ready') | map(attribute='role') | list }}"
      ansible.builtin.assert:
        that:
          - patch_roles | length > 0
          - item.mode != 'promotable' or 'Promoted' in patch_roles
        fail_msg: >-
          {{ patch_name }} was left alone, because {{ item.id }} does not serve. See pcmk-restart status.
          If it is meant to be down, list it in patch_may_be_down.
        quiet: true
      loop: "{{ patch_before.resources | rejectattr('state', 'eq', 'disabled') | list }}"
      loop_control:
        label: "{{ item.id }}"
      when: item.id not in patch_may_be_down | default([])

    - name: Empty this node
      pcmk_restart.cluster.run:
        command: drain
        node: "{{ patch_node }}"
        comment: "{{ patch_why }}"
        override: "{{ patch_override | default(omit) }}"
        allow_collateral: "{{ patch_allow_collateral | default(omit) }}"
        timeout: "{{ patch_timeout | default(omit) }}"
        executable: "{{ patch_program }}"

    - name: Patch
      ansible.builtin.include_tasks: "{{ patch_tasks }}"
      when: patch_tasks is defined

    - name: Reboot
      ansible.builtin.include_tasks: "{{ reboot_tasks | default('tasks/reboot.yml') }}"

    # Pacemaker gives up on a Remote node that stays away for longer than the start of its connection may take.
    - name: Have the cluster connect to this Remote node again
      vars:
        patch_members: >-
          {{ ansible_play_hosts_all | map('extract', hostvars) | rejectattr('patch_is_remote')
             | selectattr('patch_name', 'in', patch_before.cluster.nodes | map(attribute='name') | list)
             | map(attribute='inventory_hostname') | list }}
      ansible.builtin.command:
        argv: [crm_resource, --cleanup, "--resource={{ patch_name }}"]
      delegate_to: "{{ patch_members | first | default(inventory_hostname) }}"
      when: patch_is_remote and patch_members | length > 0

    # Until then this node knows only its own copy of the CIB.
    - name: Wait until this node has joined its cluster
      pcmk_restart.cluster.run:
        command: status
        executable: "{{ patch_program }}"
      register: patch_status
      until: patch_status is succeeded and patch_status.cluster.quorum and patch_status.cluster.dc is truthy
      retries: 100
      delay: 3

    # A standby that was there before is the operator's, as on a node that only votes.
    - name: Bring this node back
      pcmk_restart.cluster.run:
        command: undrain
        node: "{{ patch_node }}"
        comment: "{{ patch_why }}"
        override: "{{ patch_override | default(omit) }}"
        allow_collateral: "{{ patch_allow_collateral | default(omit) }}"
        timeout: "{{ patch_timeout | default(omit) }}"
        executable: "{{ patch_program }}"
      when: patch_name not in patch_before.cluster.nodes | selectattr('state', 'eq', 'standby') | map(attribute='name')
