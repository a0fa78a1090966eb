# Prometheus alert rules for DueMQ. They expect a job named duemq that scrapes /metrics on every node.
# With /metrics/per-object instead, those about queues name the queue.
groups:
  - name: duemq
    rules:
      - alert: DueMQDown
        expr: up{job="duemq"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. It is down, or its broker thread is stuck."
      - alert: DueMQDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark{job="duemq"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full. A leader blocks publishers, and a follower drops out."
      - alert: DueMQDiskFillsUp
        expr: >-
          predict_linear(rabbitmq_disk_space_available_bytes{job="duemq"}[1h], 6 * 3600)
          < rabbitmq_disk_space_available_limit_bytes{job="duemq"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this pace, the disk of {{ $labels.instance }} is nearly full within six hours."
      - alert: DueMQPauseLasts
        expr: duemq_paused > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Something has been paused for half an hour. Resume it, or its messages pile up."
      - alert: DueMQFileDescriptorsRunOut
        expr: rabbitmq_process_open_fds{job="duemq"} / rabbitmq_process_max_fds{job="duemq"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its file descriptors. Look for leaked connections."
      - alert: DueMQDeadlinesAreLate
        expr: histogram_quantile(0.99, rate(duemq_lateness_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Delays and TTLs on {{ $labels.instance }} act more than a second late."
      - alert: DueMQSyncsAreSlow
        expr: histogram_quantile(0.99, rate(duemq_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Confirms on {{ $labels.instance }} wait for a slow disk."
      - alert: DueMQMessagesWaitTooLong
        # Leave out the queues in which messages are meant to wait, such as those with a TTL.
        expr: duemq_queue_oldest_message_age_seconds{queue!="amq.undeliverable"} > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message on {{ $labels.instance }} has been in its queue for over an hour."
      - alert: DueMQUndeliverableMessages
        expr: duemq_undeliverable_messages > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages on {{ $labels.instance }} had nowhere to go. Replay or discard them in amq.undeliverable."
      - alert: DueMQUndeliverableMessagesDropped
        expr: increase(duemq_undeliverable_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has dropped undeliverable messages that were past their age or size limit."
      - alert: DueMQDelaysIgnored
        expr: increase(duemq_ignored_delays_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A program sends x-delay to an ordinary exchange on {{ $labels.instance }}. The log names the exchange."

  - name: duemq-cluster
    rules:
      - alert: DueMQClusterNotServing
        expr: duemq_cluster_serving == 0
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "The clients of {{ $labels.instance }} reach no leader, and get no confirms."
      - alert: DueMQClusterNodeDown
        expr: min without (instance, role) (duemq_cluster_node_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} is down, stalled or cut off. One more fault may stop the cluster."
      - alert: DueMQClusterNodeFallsBehind
        expr: >-
          max without (instance, role) (deriv(duemq_cluster_node_lag_entries[5m])) > 0
          and max without (instance, role) (duemq_cluster_node_lag_entries) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} falls further behind. Its disk or network is too slow."
      - alert: DueMQClusterElections
        # A restart or a handover causes one, so a rolling restart of three nodes stays below this.
        expr: max without (instance) (changes(duemq_cluster_term[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Elections keep closing all clients. Look for stalls in the logs, or raise --election-timeout-ms."
      - alert: DueMQClusterClockSkew
        expr: max without (instance, role) (abs(duemq_cluster_node_clock_skew_seconds)) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of node {{ $labels.node }} is off by over half a second. Run NTP on all nodes."
