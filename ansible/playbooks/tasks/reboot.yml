- name: Reboot this node
  ansible.builtin.reboot:

# Many clusters are set not to start at boot.
- name: Start Pacemaker
  ansible.builtin.service:
    name: pacemaker
    state: started
