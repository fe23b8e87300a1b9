# Alert rules for the output of: pcmk-restart status --check --format prometheus
groups:
  - name: pcmk-restart
    rules:
      - alert: PacemakerCritical
        expr: pcmk_restart_finding{severity="critical"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.kind }}: {{ $labels.resource }} {{ $labels.node }}"
          description: "See pcmk-restart status --check on {{ $labels.instance }}."

      # A patch night takes one node out after another, so a warning has to last.
      - alert: PacemakerWarning
        expr: pcmk_restart_finding{severity="warning"} == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }}: {{ $labels.resource }} {{ $labels.node }}"
          description: "See pcmk-restart status --check --failover on {{ $labels.instance }}."

      - alert: PacemakerNotChecked
        expr: pcmk_restart_up == 0 or time() - node_textfile_mtime_seconds{file=~".*pcmk-restart.prom"} > 600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The cluster cannot be checked on {{ $labels.instance }}."
