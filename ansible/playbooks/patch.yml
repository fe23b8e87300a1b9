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

    - name: Note what is amiss already
      pcmk_restart.cluster.run:
        command: status
        check: true
        executable: "{{ patch_program }}"
      failed_when: patch_first.cluster is undefined
      register: patch_first

    - name: Note what this node needs after its reboot
      ansible.builtin.set_fact:
        patch_is_remote: "{{ patch_corosync.rc != 0 }}"
        patch_has_device: "{{ 'quorum.device.model' in patch_corosync.stdout | default('') }}"
        # As Pacemaker spells it, which may be with or without a domain.
        patch_name: "{{ patch_plan.outcomes | map(attribute='resource') | first | default(patch_node) }}"
        patch_cluster: "{{ patch_first.cluster.nodes | map(attribute='name') | sort | join(' ') }}"

    - name: Choose one host to plan for each cluster
      ansible.builtin.set_fact:
        patch_planner: >-
          {{ ansible_play_hosts | map('extract', hostvars) | selectattr('patch_cluster', 'eq', patch_cluster)
             | map(attribute='inventory_hostname') | first }}

    # A node that is refused here and not above is one that this play leaves alone.
    - name: Find the order with the fewest interruptions
      pcmk_restart.cluster.run:
        command: drain
        all: true
        override: "{{ patch_override | default(omit) }}"
        allow_collateral: "{{ patch_allow_collateral | default(omit) }}"
        executable: "{{ patch_program }}"
      changed_when: false
      failed_when: patch_night.outcomes is undefined
      register: patch_night
      when: inventory_hostname == patch_planner

    - name: Note this node's turn
      vars:
        patch_order: "{{ hostvars[patch_planner].patch_night.outcomes | map(attribute='resource') | list }}"
      ansible.builtin.set_fact:
        patch_turn: "{{ [ansible_play_hosts.index(patch_planner), (patch_order + [patch_name]).index(patch_name)] }}"

    - name: Line the nodes up
      ansible.builtin.add_host:
        name: "{{ item }}"
        groups: patch_in_turn
      loop: >-
        {{ ansible_play_hosts | map('extract', hostvars) | sort(attribute='patch_turn')
           | map(attribute='inventory_hostname') | list }}
      changed_when: false

- name: Patch and reboot the nodes, one at a time
  hosts: patch_in_turn
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars: *settings
  tasks:
    - name: Read the cluster
      pcmk_restart.cluster.run:
        command: status
        check: true
        executable: "{{ patch_program }}"
      failed_when: patch_before.cluster is undefined
      register: patch_before

    - name: Stop if a service is down
      vars:
        patch_down: >-
          {{ patch_before.findings | selectattr('kind', 'eq', 'down') | map(attribute='resource')
             | reject('in', patch_may_be_down | default([])) | list }}
      ansible.builtin.assert:
        that: patch_down | length == 0
        fail_msg: >-
          {{ patch_name }} was left alone, because {{ patch_down | join(', ') }} does not serve.
          See pcmk-restart status. If it is meant to be down, list it in patch_may_be_down.
        quiet: true

    - name: Start the clock
      ansible.builtin.set_fact:
        patch_began: "{{ now().timestamp() }}"

    - name: Empty this node
      pcmk_restart.cluster.run:
        command: drain
        node: "{{ patch_node }}"
        comment: "{{ patch_why }}"
        override: "{{ patch_override | default(omit) }}"
        allow_collateral: "{{ patch_allow_collateral | default(omit) }}"
        timeout: "{{ patch_timeout | default(omit) }}"
        executable: "{{ patch_program }}"
      register: patch_drain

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
      register: patch_undrain

    - name: Note what moved, and how long this node took
      ansible.builtin.set_fact:
        patch_seconds: "{{ (now().timestamp() - patch_began | float) | round | int }}"
        patch_moves: >-
          {{ (patch_drain.outcomes + patch_undrain.outcomes | default([])) | map(attribute='steps') | flatten
             | map(attribute='moves') | flatten | selectattr('to') | list }}

    - name: Watch the first node of each cluster as a canary
      vars:
        patch_peers: >-
          {{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('patch_cluster', 'eq', patch_cluster)
             | map(attribute='inventory_hostname') | list }}
      ansible.builtin.include_tasks: tasks/canary.yml
      when: patch_peers | length > 1 and inventory_hostname == patch_peers[0] and not ansible_check_mode

- name: Report
  hosts: patch_in_turn
  gather_facts: false
  vars: *settings
  tasks:
    - name: Check this node once more
      pcmk_restart.cluster.run:
        command: status
        check: true
        executable: "{{ patch_program }}"
      failed_when: false
      register: patch_last

    - name: Report on the night
      ansible.builtin.debug:
        msg: "{{ lookup('ansible.builtin.template', 'templates/report.j2').splitlines() }}"
      run_once: true
