groups:
  - name: tracer
    rules:
      - alert: ProgramHammersProc
        expr: sum by (instance, program, container_id) (rate(tracer_query_cpu_seconds_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.program }} spends {{ $value | humanizePercentage }} of a core on /proc and CPU clocks"
      - alert: ProcReaderStallsItsTarget
        # The series of a rare read appears with its stall already in it.
        expr: >
          sum by (instance, program, source) (
            (tracer_target_stall_seconds_total unless tracer_target_stall_seconds_total offset 10m)
            or increase(tracer_target_stall_seconds_total[10m])
          ) > 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.program }} stalls other processes by reading {{ $labels.source }}"
      - alert: TracerLosesCalls
        expr: sum by (instance, cause) (rate(tracer_lost_total[5m])) > 1
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "tracer's counts are too low, because of {{ $labels.cause }}"
