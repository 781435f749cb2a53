# Prometheus alert rules for `ragtrace serve`. They expect the scrape job to be named ragtrace.
groups:
  - name: ragtrace
    rules:
      # The timestamp covers a leak that was found before the first scrape or just before a restart.
      - alert: RagtraceLeak
        expr: increase(ragtrace_leaks_total[15m]) > 0 or time() - ragtrace_last_leak_timestamp_seconds < 900
        labels: {severity: critical}
        annotations:
          summary: A request held a document that its user may not read.
          description: List the traces at /api/v1/traces?rule=leak, then run `ragtrace show` on one.

      - alert: RagtraceLeakSuspected
        expr: increase(ragtrace_suspected_leaks_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A request held a document that the access log's last state forbids, and the log did not catch up.
          description: List the traces at /api/v1/traces?rule=access-stale, and bring the log up to date.

      - alert: RagtracePermissionsBehind
        expr: ragtrace_task_failing{task="permissions"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The access log has fallen behind its source, so new requests cannot be judged.

      - alert: RagtraceKeyMissing
        expr: ragtrace_task_failing{task="keys"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The collector lacks the key of the latest judged request, so new requests may not be judged.

      - alert: RagtraceRequestFailed
        expr: increase(ragtrace_verdicts_total{verdict="fail"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A request failed a rule. List the traces at /api/v1/traces?verdict=fail.

      - alert: RagtraceMissingEvidence
        expr: >-
          increase(ragtrace_verdicts_total{verdict="inconclusive"}[15m])
          > ignoring (verdict) 0.01 * increase(ragtrace_requests_total[15m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests are inconclusive, so a leak could go unseen.

      - alert: RagtraceNotGating
        expr: up{job="ragtrace"} unless on (job, instance) ragtrace_leaks_total or absent(up{job="ragtrace"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The collector is down, or runs without a manifest. Nobody is looking for leaks.

      - alert: RagtraceTaskFailing
        expr: max_over_time(ragtrace_task_failing[2m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The collector's task {{ $labels.task }} keeps failing. Its log gives the cause."

      - alert: RagtraceGatingBehind
        expr: ragtrace_gating_lag_seconds > 60 or ragtrace_gating_backlog_spans > 100000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stored spans wait for their verdict, so a leak could be reported late.
          description: >-
            If ragtrace_gating_deferred_traces stays above 0, a custom rule is slow or hangs.
            Otherwise spans arrive faster than they are judged, or the task gating is failing.

      - alert: RagtraceStoreDamaged
        expr: ragtrace_store_damaged_parts > 0
        labels: {severity: critical}
        annotations:
          summary: Part of the store is damaged, so some stored requests cannot be judged again or audited.
          description: The collector goes on with what is whole. Run `ragtrace store verify`.

      - alert: RagtraceSpansLost
        expr: >-
          increase(ragtrace_spans_rejected_total[15m]) > 0
          or increase(ragtrace_retention_unread_spans_total[15m]) > 0
          or increase(ragtrace_forward_refused_spans_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Spans were rejected, refused downstream, or removed before they were judged or forwarded.

      # Set this to a little more than the time between two exports of the manifest.
      - alert: RagtraceManifestStale
        expr: ragtrace_manifest_age_seconds > 2 * 86400
        labels: {severity: warning}
        annotations:
          summary: The newest manifest is over two days old, so revoked access may still pass.

      # Senders drop what is refused for good, even from a queue on disk. An oversized gRPC message is `disconnected`.
      # They retry after a 503, so that counts only when more is refused than taken.
      - alert: RagtraceExportsRefused
        expr: >-
          increase(ragtrace_exports_total{outcome!~"accepted|disconnected|overloaded|stopping|store_unavailable"}[15m]) > 0
          or increase(ragtrace_exports_total{outcome="disconnected", transport="grpc"}[15m]) > 0
          or increase(ragtrace_exports_total{outcome=~"overloaded|store_unavailable"}[15m])
          > ignoring (outcome) group_left increase(ragtrace_exports_total{outcome="accepted"}[15m])
        labels: {severity: critical}
        annotations:
          summary: "Exports over {{ $labels.transport }} are refused as {{ $labels.outcome }}, so a leak could go unseen."
          description: Check the sender's token, endpoint and batch size, and the collector's log.

      - alert: RagtraceRequestsLost
        expr: increase(ragtrace_lost_requests_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Requests were recorded and never arrived, so a leak could go unseen.
          description: The console's overview names the service. Look in its log for failed exports, and for a sampler.

      - alert: RagtraceTracesUnread
        expr: increase(ragtrace_unread_traces_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Traces call a model, a tool or a retriever and hold no request, so they were not judged.
          description: The console's overview names the service and its instrumentation.

      - alert: RagtraceRouteUnrecorded
        expr: increase(ragtrace_unrecorded_routes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A watched route answered without opening a request. The console's overview names it.

      - alert: RagtraceLossCannotBeSeen
        expr: increase(ragtrace_unnumbered_requests_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: Some requests carry no numbers, so the loss of others like them would not show.
