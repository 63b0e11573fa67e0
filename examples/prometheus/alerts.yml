# Alerts on what becalm serves at /metrics with --listen.
groups:
  - name: becalm
    rules:
      - alert: BecalmDataIsStale
        expr: sum by (instance, server) (becalm_queries{state=~"unreachable|refused|stored"}) > 0
        for: 5m
      - alert: BecalmKeepsLastGoodOutput
        expr: becalm_target_failing == 1 or becalm_target_waiting == 1 or becalm_edit_refused == 1
        for: 5m
      - alert: BecalmIsPausedOrRolledBack
        expr: becalm_paused == 1 or becalm_rolled_back == 1
        for: 30m
      - alert: BecalmCredentialExpires
        expr: becalm_expiry_seconds < 60
      - alert: BecalmTaskIsBehind
        expr: becalm_task_current == 0
        for: 15m
      - alert: BecalmRolloutIsStuck
        expr: becalm_restart_slot_held == 1
        for: 5m
      - alert: BecalmRestartsOften
        expr: increase(becalm_task_starts_total[15m]) > 5
