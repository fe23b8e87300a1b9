# ansible-playbook --become -i inventory pcmk_restart.cluster.patch -e patch_tasks=$PWD/upgrade.yml
- name: Patch and reboot the nodes, one at a time
  hosts: all
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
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

    - name: Empty this node
      pcmk_restart.cluster.run:
        command: drain
        node: "{{ patch_node }}"
        comment: "{{ patch_why }}"
        timeout: "{{ patch_timeout | default(omit) }}"
        executable: "{{ patch_program }}"

    - name: Patch
      ansible.builtin.include_tasks: "{{ patch_tasks }}"
      when: patch_tasks is defined

    - name: Reboot
      ansible.builtin.include_tasks: "{{ reboot_tasks | default('tasks/reboot.yml') }}"

    # Until then this node knows only its own copy of the CIB.
    - name: Wait until this node has joined its cluster
      pcmk_restart.cluster.run:
        command: status
        executable: "{{ patch_program }}"
      register: patch_status
      until: patch_status is succeeded and patch_status.cluster.quorum and patch_status.cluster.dc is truthy
      retries: 100
      delay: 3

    - name: Bring this node back
      pcmk_restart.cluster.run:
        command: undrain
        node: "{{ patch_node }}"
        comment: "{{ patch_why }}"
        timeout: "{{ patch_timeout | default(omit) }}"
        executable: "{{ patch_program }}"
