use std::time::Duration;

use super::*;
use crate::{api::objects::Key, model::Seconds, providers::DRIVERS};

fn attempt(line: &str, variables: &[(&str, &str)]) -> Result<Invocation, Stop> {
    parse_from(line.split(' ').map(Into::into).collect(), |name| {
        let variable = variables.iter().find(|(key, _)| *key == name);
        variable.map(|(_, value)| value.to_string())
    })
}

fn accepted_with(line: &str, variables: &[(&str, &str)]) -> Invocation {
    match attempt(line, variables) {
        Ok(invocation) => invocation,
        Err(Stop::Fault(fault)) => panic!("{line}: {fault}"),
        Err(Stop::Answer(answer)) => panic!("{line}: {answer}"),
    }
}

/// Under `generate`, which needs no provider.
fn flags(line: &str) -> Flags {
    accepted_with(&format!("{line} generate"), &[]).flags
}

fn fault(line: &str, variables: &[(&str, &str)]) -> String {
    match attempt(line, variables) {
        Err(Stop::Fault(fault)) => fault,
        _ => panic!("{line} was not refused"),
    }
}

#[test]
fn the_old_serverscom_arguments_parse() {
    let run = accepted_with("--cloud-provider=serverscom --allow-untagged-cloud", &[]);
    let provider = run.flags.cloud_provider.unwrap();
    assert_eq!(provider.capabilities.name, "serverscom");
    assert_eq!((run.command, run.warnings.len()), (None, 1));
    assert!(run.warnings[0].starts_with("--allow-untagged-cloud is ignored"));
    assert_eq!(run.flags.cluster_name, "kubernetes");
    let lease = run.flags.election.unwrap();
    assert_eq!(lease.namespace, "kube-system");
    assert_eq!(lease.name, "cloud-controller-manager");
    let timing = [
        lease.lease_duration,
        lease.renew_deadline,
        lease.retry_period,
    ];
    assert_eq!(timing, [15, 10, 2].map(Duration::from_secs));
}

#[test]
fn the_old_clouddk_arguments_parse() {
    let run = accepted_with(
        "--allocate-node-cidrs=true --cloud-provider=clouddk --cluster-cidr=10.32.0.0/12 \
         --configure-cloud-routes=false --leader-elect=true --use-service-account-credentials",
        &[],
    );
    assert_eq!(
        run.flags.cloud_provider.unwrap().capabilities.name,
        "clouddk"
    );
    assert_eq!(run.flags.cluster_cidr, ["10.32.0.0/12".parse().unwrap()]);
    assert!(!run.flags.configure_cloud_routes && run.flags.election.is_some());
    assert_eq!(run.warnings.len(), 2);
}

#[test]
fn the_grammar_is_consistent_and_help_is_no_fault() {
    grammar().debug_assert();
    for line in ["--help", "plan -h", "--version"] {
        assert!(matches!(attempt(line, &[]), Err(Stop::Answer(_))), "{line}");
    }
}

#[test]
fn the_help_of_a_command_shows_only_the_flags_that_it_reads() {
    for (command, shown, hidden) in [
        ("verify", "--hosts-machines", "--kubeconfig"),
        ("drain", "--kubeconfig", "--cloud-provider"),
        ("plan", "--inherit-from", "--leader-elect"),
        ("check", "--trusted-namespaces", "--listen"),
        ("", "--leader-elect", "--secure-port"),
    ] {
        let Err(Stop::Answer(help)) = attempt(&format!("{command} --help"), &[]) else {
            panic!("{command} has no help");
        };
        let help = help.to_string();
        assert!(help.contains(shown) && !help.contains(hidden), "{help}");
    }
    assert!(flags("--leader-elect=false").election.is_none());
    let after = accepted_with("drain node-1 --leader-elect=false", &[]);
    assert!(after.flags.election.is_none());
}

#[test]
fn go_spellings_are_understood() {
    for line in [
        "-v=2",
        "-v 2",
        "-v2",
        "--v=2",
        "--v 2",
        "-v=7 -v=2",
        " -v=2 ",
    ] {
        assert_eq!(flags(line).verbosity, 2, "{line}");
    }
    for no in ["0", "f", "F", "false", "FALSE", "False"] {
        assert!(flags(&format!("--leader-elect={no}")).election.is_none());
    }
    assert!(flags("--leader-elect=0 --leader-elect").election.is_some());
    let period = flags("--node-monitor-period 1m30.5s").node_monitor_period;
    assert_eq!(period, Duration::from_millis(90_500));
    assert_eq!(flags("--listen=:80").listen.to_string(), "0.0.0.0:80");
    assert_eq!(flags("--listen=[::1]:80").listen.to_string(), "[::1]:80");
    let empty = flags("--kubeconfig  --master= --load-balancer-class= --cluster-cidr=");
    assert!(empty.kubeconfig.is_none() && empty.master.is_none());
    assert!(empty.load_balancer_class.is_none() && empty.cluster_cidr.is_empty());
    let trusted = flags("--trusted-namespaces=a,b, --trusted-namespaces c").trusted_namespaces;
    assert_eq!(trusted, ["a", "b", "c"]);
}

#[test]
fn a_repeated_upstream_flag_warns_once() {
    let line = "--feature-gates=A=true generate --feature-gates B=false";
    assert_eq!(accepted_with(line, &[]).warnings.len(), 1);
}

#[test]
fn the_first_mention_of_a_controller_decides() {
    for (line, expected) in [
        ("-v=0", [true; 4]),
        ("--controllers=*,-route", [true, true, true, false]),
        ("--controllers -service,*", [true, true, false, true]),
        (
            "--controllers=cloud-node-controller,-cloud-node",
            [true, false, false, false],
        ),
        (
            "--controllers=service --controllers=node-route-controller",
            [false, false, true, true],
        ),
        (
            "--load-balancer-class=mooring.dev/l4",
            [false, false, true, false],
        ),
    ] {
        let on = flags(line).controllers;
        assert_eq!(
            [on.node, on.node_lifecycle, on.service, on.route],
            expected,
            "{line}"
        );
    }
}

#[test]
fn each_class_has_a_lease_of_its_own() {
    let lease = |class: &str| {
        let flags = flags(&format!("--load-balancer-class={class}"));
        values::object_name(&flags.election.unwrap().name).unwrap()
    };
    assert!(lease("Edge_1").starts_with("mooring-edge-1-"));
    assert_ne!(lease("a.b/c"), lease("a/b.c"));
}

#[test]
fn variables_fill_in_for_absent_flags() {
    let variables = [
        ("MOORING_CLUSTER_NAME", " prod\n"),
        ("MOORING_TRUSTED_NAMESPACES", "a"),
        ("MOORING_SWEEP_SHARE", "20 "),
        ("MOORING_LEADER_ELECT", "false"),
        ("MOORING_LISTEN", ""),
        // Kubernetes sets this beside a Service named mooring.
        ("MOORING_PORT", "tcp://10.96.0.9:80"),
    ];
    let run = accepted_with("check - --trusted-namespaces=b", &variables);
    assert_eq!(run.flags.cluster_name, "prod");
    assert_eq!(run.flags.trusted_namespaces, ["b"]);
    assert_eq!(run.flags.provider.sweep_share, 20);
    assert!(run.flags.election.is_none() && run.warnings.is_empty());
    let fault = fault("check -", &[("MOORING_V", "loud")]);
    assert!(fault.starts_with("MOORING_V: "), "{fault}");
}

#[test]
fn commands_take_flags_on_either_side() {
    let provider = format!("--cloud-provider={}", DRIVERS[0].capabilities.name);
    let plan = accepted_with(&format!("-v=3 plan -f a.yaml -f - -o json {provider}"), &[]);
    let Some(Command::Plan(request)) = &plan.command else {
        panic!("{:?}", plan.command)
    };
    assert_eq!(request.files, ["a.yaml", "-"].map(std::path::PathBuf::from));
    assert_eq!(request.output, Output::Json);
    assert_eq!(plan.flags.verbosity, 3);
    let prune = accepted_with(&format!("{provider} prune shop/edge --yes"), &[]);
    let balancer = Key::new("shop", "edge");
    assert_eq!(
        prune.command,
        Some(Command::Prune {
            balancer,
            yes: true
        })
    );
}

#[test]
fn a_fault_is_one_line_that_names_the_flag() {
    for argument in [
        "--cloud-provider=external",
        "--cloud-provider=",
        "--cluster-nmae=x",
        "--cluster-name=a\nb",
        "--cluster-cidr=10.0.0.0/8,11.0.0.0/8",
        "--cluster-cidr=10.0.0.1",
        "--controllers=services",
        "--default-deletion-policy=keep",
        "--inherit-from=a/b",
        "--leader-elect false",
        "--leader-elect=maybe",
        "--leader-elect-lease-duration=10s",
        "--leader-elect-retry-period=9s",
        "--leader-elect-resource-lock=endpoints",
        "--leader-elect-resource-name=a/b",
        "--listen=10268",
        "--load-balancer-class=a/b/c",
        "--logging-format=xml",
        "--master=ftp://x",
        "--max-node-deletions=-1",
        "--node-monitor-period=5",
        "--node-monitor-period=1d",
        "--node-monitor-period=0",
        "--node-monitor-period=-1s",
        "--node-monitor-period=9999999999999999999999h",
        "--sweep-share=51",
        "--trusted-namespaces=team-*",
    ] {
        let fault = fault(&format!("{argument} generate"), &[]);
        let flag = argument.split(['=', ' ']).next().unwrap();
        assert!(
            fault.contains(flag) && !fault.contains('\n'),
            "{argument}: {fault}"
        );
    }
    assert!(fault("plan", &[]).starts_with("--cloud-provider is required"));
    assert!(fault("check", &[]).contains("PATH"));
    assert!(fault("prune edge", &[]).contains("NAMESPACE/NAME"));
}

#[test]
fn the_reference_gives_variables_and_defaults() {
    let table = markdown_table();
    assert!(table.contains("| `--cluster-name=NAME` | `MOORING_CLUSTER_NAME` | `kubernetes` |"));
    assert!(table.contains("| `MOORING_CONTROLLERS` | `*`, or service with a class |"));
    assert!(table.contains("`--secure-port`"));
}

#[test]
fn balancer_defaults_take_the_names_of_fields_and_of_annotations() {
    let defaults = |list: &str| {
        let variables = [("MOORING_BALANCER_DEFAULTS", list)];
        accepted_with("generate", &variables)
            .flags
            .tuning()
            .defaults
    };
    let by_field = defaults("timeouts.client=1h,connectionLimit=500,healthCheck.interval=2");
    assert_eq!(by_field.client_timeout, Some(Seconds(3_600)));
    assert_eq!(by_field.connection_limit, Some(500));
    assert_eq!(by_field.check_interval, Some(Seconds(2)));
    assert_eq!(by_field.server_timeout, None);
    assert_eq!(
        defaults(
            "client-timeout = 60m, mooring.dev/connection-limit=500, HEALTH-CHECK-INTERVAL=2s,"
        ),
        by_field
    );
}

#[test]
#[rustfmt::skip]
fn balancer_defaults_that_cannot_be_had_are_refused_with_the_cause() {
    for (provider, list, cause) in [
        ("hosts", "1h", "is not NAME=VALUE"),
        ("hosts", "timeout=1h", "is not one of connectionLimit, timeouts.client"),
        ("hosts", "paused=true", "is not one of"),
        ("hosts", "timeouts.client=25h", "for timeouts.client, use whole seconds from 1s to 24h"),
        ("hosts", "timeouts.client=1h,client-timeout=2h", "timeouts.client is given twice"),
        ("hosts", "connectionLimit=200000", "--max-connection-limit"),
        ("serverscom", "timeouts.client=1h", "serverscom does not support timeouts.client"),
        ("serverscom", "healthCheck.interval=2m", "the maximum that serverscom allows"),
    ] {
        let fault = fault(&format!("--cloud-provider={provider} --balancer-defaults={list}"), &[]);
        assert!(fault.contains("--balancer-defaults") && fault.contains(cause), "{fault}");
    }
}

#[test]
fn a_grace_period_takes_bare_seconds_and_zero() {
    for (text, seconds) in [("0", 0), ("0s", 0), ("30", 30), ("30s", 30), ("1m30s", 90)] {
        assert_eq!(values::grace_period(text), Ok(Duration::from_secs(seconds)));
    }
    assert!(fault("drain a --grace-period=-1", &[]).contains("such as 0, 60 or 5m"));
}
