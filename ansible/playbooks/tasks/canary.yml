- name: Give a fault time to show
  ansible.builtin.wait_for:
    timeout: "{{ patch_canary_seconds | default(60) }}"

- name: Check the canary
  pcmk_restart.cluster.run:
    command: status
    check: true
    executable: "{{ patch_program }}"
  failed_when: patch_canary.cluster is undefined
  register: patch_canary

- name: Stop if something new is amiss
  vars:
    patch_new: >-
      {{ patch_canary.findings | rejectattr('kind', 'eq', 'old-binaries') | map(attribute='message')
         | reject('in', patch_first.findings | map(attribute='message') | list) | list }}
  ansible.builtin.assert:
    that: patch_new | length == 0
    fail_msg: "Since {{ patch_name }} was patched, {{ patch_new | join('; ') }}. No other node was patched."
    quiet: true
