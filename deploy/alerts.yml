# Prometheus alert rules. They expect one job for each cluster, named dolmen or dolmen-SOMETHING.
groups:
  - name: dolmen
    rules:
      - alert: DolmenNodeDown
        expr: up{job=~"dolmen.*"} == 0 or dolmen_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not serve. Read its log, and `dolmen cluster status`."
      - alert: DolmenNoMajority
        expr: max by (job) (dolmen_ready) == 0 or max by (job) (up{job=~"dolmen.*"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node serves. Bring a majority back, or rebuild.
      - alert: DolmenNoSpareVoter
        expr: max by (job) (dolmen_reachable_voters - 1) * 2 <= max by (job) (dolmen_voters > 2)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: One more loss stops the cluster. Start or replace the nodes that are down.
      - alert: DolmenMassDelete
        expr: >
          (max_over_time(dolmen_table_rows{table=~".*_segments"}[10m]) >= 100
          unless dolmen_table_rows > 0.8 * max_over_time(dolmen_table_rows[10m]))
          and on (instance) dolmen_ready == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has lost a fifth of its rows. See `dolmen history --since 15m`, and undo."
      - alert: DolmenBackupFailing
        expr: max by (job) (dolmen_backup_healthy) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: There is no backup, or it is behind. `dolmen cluster status` says why.
      - alert: DolmenDiskLow
        expr: dolmen_disk_low == 1 or predict_linear(dolmen_disk_free_bytes[6h], 24 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be within a day."
      - alert: DolmenRefusesWrites
        expr: max by (job) (dolmen_disk_full) == 1
        labels: {severity: critical}
        annotations:
          summary: Too few voters have room on their disks, so Druid cannot publish.
      - alert: DolmenReplicasDiffer
        expr: max by (job) (max_over_time(dolmen_replicas_differ[10m])) == 1
        labels: {severity: critical}
        annotations:
          summary: Two nodes have had different rows at one revision. Read their logs.
      - alert: DolmenClockWrong
        expr: dolmen_clock_skew_seconds != 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} disagrees with the others."
      - alert: DolmenCertificateExpires
        expr: dolmen_certificate_expiry_timestamp_seconds - time() < 30 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a month, and its peers will then refuse it."
      - alert: DolmenCommitsFail
        expr: increase(dolmen_failed_commits_total[10m]) + increase(dolmen_unknown_commits_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Commits through {{ $labels.instance }} have failed, or their outcome is unknown."
      - alert: DolmenFrequentElections
        expr: max by (job) (changes(dolmen_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing. Check the network and the disks, or raise --heartbeat.
