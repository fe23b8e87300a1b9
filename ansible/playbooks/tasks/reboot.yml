- name: Reboot this node
  ansible.builtin.reboot:

# Many clusters are set not to start at boot, and Pacemaker's service does not start the quorum device.
- name: Start the cluster's services
  vars:
    patch_member_services: "{{ ['corosync'] + (['corosync-qdevice'] if patch_has_device else []) + ['pacemaker'] }}"
  ansible.builtin.service:
    name: "{{ item }}"
    state: started
  loop: "{{ ['pacemaker_remote'] if patch_is_remote else patch_member_services }}"

# The next drain may need that vote. If it does and the vote is missing, it is refused and says so.
- name: Wait until the quorum device votes for this node
  ansible.builtin.command: corosync-quorumtool -s
  changed_when: false
  register: patch_votes
  until: patch_votes.stdout is search(' A,V,.*[(]local[)]')
  retries: 20
  delay: 3
  ignore_errors: true
  when: patch_has_device and not ansible_check_mode
