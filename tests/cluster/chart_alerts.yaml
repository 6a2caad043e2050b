# For `promtool test rules`. Each test lists all that fires, so a false alarm fails it too.
rule_files: [alerts.yaml]
tests:
  - name: a healthy pair of replicas, with brief troubles
    interval: 1m
    input_series:
      - {series: 'mooring_leader{pod="a"}', values: 1x60 0x60}
      - {series: 'mooring_leader{pod="b"}', values: 0x62 1x58}
      - {series: 'mooring_balancer_healthy_backends{namespace="shop", name="web"}', values: 2x110 0x10}
      - {series: 'mooring_listener_healthy_backends{namespace="shop", name="web", port="80", protocol="TCP"}', values: 2x110 0x10}
      # One after the other, so that some balancer is unready for 40 minutes.
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Ready"}', values: 1x100 0x20}
      - {series: 'mooring_balancer_condition{namespace="shop", name="api", condition="Ready"}', values: 1x80 0x20 1x20}
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Synced"}', values: 1x100 0x20}
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Degraded"}', values: 0x100 1x20}
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Stalled"}', values: 0x120}
      - {series: 'mooring_cloud_requests_total{code="200"}', values: 0+3x120}
      - {series: 'mooring_cloud_requests_total{code="404"}', values: 0+9x120}
      - {series: 'mooring_cloud_requests_total{code="502"}', values: 0+1x120}
      - {series: 'mooring_cloud_budget_requests{kind="limit"}', values: 2000x120}
      - {series: 'mooring_cloud_budget_requests{kind="remaining"}', values: 201x120}
      - {series: 'mooring_unattached_balancers{state="retained"}', values: 1x120}
      - {series: 'mooring_unattached_balancers{state="orphaned"}', values: 0x120}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 62m, exp_samples: []}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2h, exp_samples: []}

  - name: no host answers, at first for a minute and then for good
    interval: 30s
    input_series:
      - {series: 'mooring_leader{pod="a"}', values: 1x40}
      - {series: 'mooring_balancers{condition="Ready", status="unknown"}', values: 2x2 stale _x16 2x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: '{alertname="MooringHostsUnreachable", severity="critical"}', value: 1}]

  - name: only standbys
    interval: 1m
    input_series:
      - {series: 'mooring_leader{pod="a"}', values: 0x10}
    promql_expr_test: &no_leader
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="MooringHasNoLeader"}', value: 1}]

  - name: nothing to scrape
    interval: 1m
    input_series: []
    promql_expr_test: *no_leader

  - name: lasting troubles
    interval: 1m
    input_series:
      - {series: 'mooring_leader{pod="a"}', values: 1x70}
      - {series: 'mooring_balancer_healthy_backends{namespace="shop", name="web"}', values: 0x70}
      - {series: 'mooring_balancer_healthy_backends{namespace="shop", name="api"}', values: 1x70}
      - {series: 'mooring_listener_healthy_backends{namespace="shop", name="web", port="80", protocol="TCP"}', values: 0x70}
      - {series: 'mooring_listener_healthy_backends{namespace="shop", name="api", port="80", protocol="TCP"}', values: 1x70}
      - {series: 'mooring_listener_healthy_backends{namespace="shop", name="api", port="443", protocol="TCP"}', values: 0x70}
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Stalled"}', values: 1x70}
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Ready"}', values: 0x70}
      - {series: 'mooring_balancer_condition{namespace="shop", name="api", condition="Ready"}', values: 1x70}
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Synced"}', values: 0x70}
      - {series: 'mooring_balancer_condition{namespace="shop", name="web", condition="Degraded"}', values: 1x70}
      - {series: 'mooring_balancer_reason{namespace="shop", name="web", reason="Conflict"}', values: 1x30 stale}
      - {series: 'mooring_balancer_reason{namespace="shop", name="web", reason="Unauthorized"}', values: _x31 1x39}
      - {series: 'mooring_cloud_requests_total{code="200"}', values: 0+1x70}
      - {series: 'mooring_cloud_requests_total{code="401"}', values: 0+1x70}
      - {series: 'mooring_cloud_requests_total{code="none"}', values: 0+1x70}
      - {series: 'mooring_cloud_budget_requests{kind="limit"}', values: 2000x70}
      - {series: 'mooring_cloud_budget_requests{kind="remaining"}', values: 199x70}
      - {series: 'mooring_unattached_balancers{state="orphaned"}', values: 2x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="MooringBalancerHasNoHealthyBackend"}', value: 1}
          - {labels: '{alertname="MooringListenerHasNoHealthyBackend"}', value: 1}
          - {labels: '{alertname="MooringBalancerDegraded"}', value: 1}
          - {labels: '{alertname="MooringBalancersStalled"}', value: 1}
          - {labels: '{alertname="MooringBalancersNotReady"}', value: 1}
          - {labels: '{alertname="MooringBalancersOutOfSync"}', value: 1}
          - {labels: '{alertname="MooringCloudRequestsFailing"}', value: 1}
          - {labels: '{alertname="MooringRequestBudgetLow"}', value: 1}
          - {labels: '{alertname="MooringOrphanedBalancers"}', value: 1}
    alert_rule_test:
      - alertname: MooringBalancerHasNoHealthyBackend
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: web}
            exp_annotations:
              summary: The balancer shop/web has no healthy backend.
              description: Its reason is Conflict. See kubectl -n shop describe l4balancer web
      - alertname: MooringBalancersNotReady
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: web}
            exp_annotations:
              summary: The balancer shop/web is not ready.
              description: Its reason is Unauthorized. See kubectl -n shop describe l4balancer web
      - alertname: MooringListenerHasNoHealthyBackend
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: api, port: "443", protocol: TCP}
            exp_annotations:
              summary: Port 443/TCP of the balancer shop/api has no healthy backend.
              description: See kubectl -n shop describe l4balancer api
