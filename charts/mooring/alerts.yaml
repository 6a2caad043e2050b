groups:
  - name: mooring
    rules:
      - alert: MooringHasNoLeader
        expr: absent(mooring_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Mooring replica is the leader, so balancers do not follow nodes and new nodes stay tainted.
      - alert: MooringHostsUnreachable
        expr: max(mooring_balancers{condition="Ready", status="unknown"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No host that answers has the addresses, so balancers may be down: {{ $value }}. See kubectl get l4balancers -A -o wide."
      - alert: MooringNoActiveHost
        expr: |
          max(mooring_host_active) == 0 and min(mooring_host_reachable) == 1
            and sum(mooring_pool_addresses{state="used"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Every host answers, and none has the addresses, so all balancers are down. See mooring hosts.
      - alert: MooringNoStandbyHost
        expr: max(mooring_host_can_take_over * mooring_host_current * (1 - mooring_host_active)) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No host is ready to take over from the active one. See mooring hosts.
      - alert: MooringRepeatedFailovers
        # Patching both hosts takes two.
        expr: sum(increase(mooring_host_failovers_total[1h])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: The active host has changed three times or more within an hour. The FailedOver events give the causes.
      - alert: MooringPoolNearlyFull
        expr: |
          sum by (pool, family) (mooring_pool_addresses{state=~"free|reserved"})
            / sum by (pool, family) (mooring_pool_addresses) <= 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has at most a tenth of its {{ $labels.family }} addresses left."
      - alert: MooringConnectionLimitNear
        expr: |
          sum by (namespace, name) (mooring_listener_connections)
            / max by (namespace, name) (mooring_balancer_connection_limit) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The balancer {{ $labels.namespace }}/{{ $labels.name }} uses {{ $value | humanizePercentage }} of its connection limit."
      - alert: MooringBalancerHasNoHealthyBackend
        expr: max by (namespace, name) (mooring_balancer_healthy_backends) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The balancer {{ $labels.namespace }}/{{ $labels.name }} has no healthy backend."
          # As a label, the reason would start the wait again each time that it changes.
          description: &reason >-
            {{ with printf "mooring_balancer_reason{namespace=%q, name=%q}" $labels.namespace $labels.name | query -}}
            Its reason is {{ first . | label "reason" }}. {{ end -}}
            See kubectl -n {{ $labels.namespace }} describe l4balancer {{ $labels.name }}
      - alert: MooringListenerHasNoHealthyBackend
        expr: |
          max by (namespace, name, port, protocol) (mooring_listener_healthy_backends) == 0
            unless on (namespace, name) max by (namespace, name) (mooring_balancer_healthy_backends) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }}/{{ $labels.protocol }} of the balancer {{ $labels.namespace }}/{{ $labels.name }} has no healthy backend."
          description: *reason
      - alert: MooringBalancersStalled
        expr: max by (namespace, name) (mooring_balancer_condition{condition="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The balancer {{ $labels.namespace }}/{{ $labels.name }} is stalled, and needs a manual fix."
          description: *reason
      - alert: MooringBalancersNotReady
        expr: max by (namespace, name) (mooring_balancer_condition{condition="Ready"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The balancer {{ $labels.namespace }}/{{ $labels.name }} is not ready."
          description: *reason
      - alert: MooringBalancersOutOfSync
        expr: max by (namespace, name) (mooring_balancer_condition{condition="Synced"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The balancer {{ $labels.namespace }}/{{ $labels.name }} does not match the cluster."
          description: *reason
      - alert: MooringBalancerDegraded
        expr: max by (namespace, name) (mooring_balancer_condition{condition="Degraded"}) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The balancer {{ $labels.namespace }}/{{ $labels.name }} is degraded."
          description: *reason
      - alert: MooringCloudRequestsFailing
        expr: |
          sum(rate(mooring_cloud_requests_total{code=~"none|401|403|429|5.."}[15m]))
            / sum(rate(mooring_cloud_requests_total[15m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most requests to the cloud fail. Check the credentials, and the provider's status.
      - alert: MooringRequestBudgetLow
        expr: |
          min(mooring_cloud_budget_requests{kind="remaining"})
            / max(mooring_cloud_budget_requests{kind="limit"}) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Under a tenth of the account's request limit is left, so changes may have to wait.
      - alert: MooringOrphanedBalancers
        expr: max(mooring_unattached_balancers{state="orphaned"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Balancers that no object owns: {{ $value }}. See mooring plan and mooring prune."
