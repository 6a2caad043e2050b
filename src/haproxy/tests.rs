use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    process::Command,
    sync::Mutex,
};

use fastrand::Rng;
use ipnet::IpNet;

use super::{file::File, *};
use crate::{
    model::{Backend, Config, Listener, Process, Protocol, Role},
    providers::Error,
    runtime::lock,
};

const SITE: Site = Site {
    address: Ipv4Addr::LOCALHOST,
    config_file: "haproxy.cfg",
    stats_socket: "stats.sock",
    health_file: "health",
    jail: None,
    version: Version(2, 6),
};

fn config(port: u16) -> Config {
    Config {
        listeners: vec![Listener {
            port,
            protocol: Protocol::Tcp,
            proxy_protocol: false,
            direct: false,
            health_check_port: None,
            backends: vec![backend(1), backend(2)],
        }],
        tuning: DEFAULTS,
        ..Config::default()
    }
}

fn backend(host: u8) -> Backend {
    Backend {
        address: [127, 0, 0, host].into(),
        port: 30080,
        weight: 1,
        role: Role::Serving,
    }
}

/// Either end of the range, or something between.
fn number(rng: &mut Rng, low: u32, high: u32) -> u32 {
    [low, high, rng.u32(low..=high)][rng.usize(..3)]
}

fn random_address(rng: &mut Rng) -> IpAddr {
    match rng.u8(..4) {
        0 => Ipv6Addr::from(rng.u128(..)).into(),
        1 => Ipv6Addr::from(rng.u128(1..1 << 48)).into(),
        2 => Ipv4Addr::from(rng.u32(..)).to_ipv6_mapped().into(),
        _ => Ipv4Addr::from(rng.u32(..)).into(),
    }
}

fn random_config(rng: &mut Rng) -> Config {
    let pieces = [
        "\n", "\r", "\0", "listen x", "#= ", "\"", "'", "\\", "${HOME}", "ø", ".if",
    ];
    let name = (0..number(rng, 0, 2000))
        .map(|_| pieces[rng.usize(..pieces.len())])
        .collect();
    let port = |rng: &mut Rng| number(rng, 1, 65535) as u16;
    let mut listeners = BTreeMap::new();
    for _ in 0..rng.u8(1..5) {
        let backends: BTreeMap<_, _> = (0..number(rng, 0, 40))
            .map(|_| Backend {
                address: random_address(rng),
                port: port(rng),
                weight: number(rng, 1, 256) as u16,
                role: [Role::Serving, Role::Cordoned, Role::WithoutPod][rng.usize(..3)],
            })
            .map(|backend| (backend.socket(), backend))
            .collect();
        let listener = Listener {
            port: port(rng),
            protocol: Protocol::Tcp,
            proxy_protocol: rng.bool(),
            direct: false,
            health_check_port: rng.bool().then(|| port(rng)),
            backends: backends.into_values().collect(),
        };
        listeners.insert(listener.port, listener);
    }
    let source_ranges = (0..number(rng, 0, 200))
        .map(|_| {
            IpNet::new(random_address(rng), rng.u8(..=32))
                .unwrap()
                .trunc()
        })
        .collect();
    let span = |rng: &mut Rng| Some(Seconds(number(rng, 1, 86_400)));
    let count = |rng: &mut Rng, most: Option<u32>| Some(number(rng, 1, most.unwrap()));
    Config {
        name,
        listeners: listeners.into_values().collect(),
        tuning: Tuning {
            algorithm: rng.choice(ALGORITHMS).copied(),
            connection_limit: count(rng, MAXIMUMS.connection_limit),
            client_timeout: span(rng),
            server_timeout: span(rng),
            check_interval: span(rng),
            check_timeout: span(rng),
            healthy_threshold: count(rng, MAXIMUMS.healthy_threshold),
            unhealthy_threshold: count(rng, MAXIMUMS.unhealthy_threshold),
            proxy_protocol_v2: rng.bool(),
            connection_logs: false,
        },
        source_ranges,
        dedicated_cluster: None,
        families: Vec::new(),
    }
}

fn directives(config: &Config) -> Vec<String> {
    let file = File::render(config, &SITE);
    let lines = file.text.lines();
    lines
        .filter(|line| !line.starts_with('#') && !line.contains(&file.digest))
        .map(|line| line.trim().to_owned())
        .collect()
}

#[test]
fn any_config_renders_to_a_file_that_haproxy_accepts_and_that_holds_no_user_text() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(SITE.health_file), "1\n").unwrap();
    for seed in 0..30 {
        let config = random_config(&mut Rng::with_seed(seed));
        let file = File::render(&config, &SITE);
        let nameless = Config {
            name: String::new(),
            ..config.clone()
        };
        assert_eq!(directives(&config), directives(&nameless), "seed {seed}");
        assert!(
            file.text
                .lines()
                .all(|line| line.len() < 200 && line.is_ascii())
        );
        assert_eq!(File::recognise(&file.text).unwrap().config, config);

        std::fs::write(dir.path().join(SITE.config_file), &file.text).unwrap();
        let mut check = Command::new("haproxy");
        check.current_dir(&dir).args(["-c", "-f", SITE.config_file]);
        let output = check.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && !said.contains("WARNING"),
            "seed {seed}: {said}"
        );
    }
}

#[test]
fn ipv6_ranges_alone_admit_nobody() {
    let mut config = config(80);
    config.source_ranges = vec!["::/0".parse().unwrap()];
    let mut rules = directives(&config);
    rules.retain(|line| line.starts_with("tcp-request"));
    assert_eq!(rules, ["tcp-request connection reject"]);
}

#[test]
fn health_leaves_out_unchecked_backends_and_needs_every_listener() {
    let table = "# pxname,svname,status,check_status\n\
        a,FRONTEND,OPEN,\n\
        a,10.0.0.1:80,UP 2/3,* L4CON\n\
        a,10.0.0.2:80,UP 1/3,INI\n\
        a,fd00::3:80,DOWN 1/5,L4OK\n\
        b,fd00::3:80,UP,L7OK\n\
        cut,short";
    let expected = [("10.0.0.1:80", true), ("[fd00::3]:80", false)];
    let expected = expected.map(|(address, up)| (address.parse().unwrap(), up));
    assert_eq!(stats::health(table), expected.into());
}

#[test]
fn a_complaint_is_the_alerts_on_one_line() {
    let output =
        "[NOTICE]   (7) : haproxy version is 2.6\n[ALERT]    (7) : no\n[ALERT] 001/1 (7) : way\n";
    assert_eq!(error_summary(output), "no way");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    DroppedUpload,
    FailedCheck,
    SilentReload,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Machine {
    files: BTreeMap<String, String>,
    /// The text that the worker has loaded.
    running: Option<String>,
    reloads: u32,
    writes: u32,
    /// The commands that change something.
    commands: Vec<String>,
    fault: Option<Fault>,
}

#[async_trait]
impl Host for Mutex<Machine> {
    async fn read(&self, path: &str) -> Result<Option<String>> {
        Ok(lock(self).files.get(path).cloned())
    }

    async fn write(&self, path: &str, text: &str) -> Result<()> {
        let mut machine = lock(self);
        machine.writes += 1;
        if machine.fault == Some(Fault::DroppedUpload) {
            machine
                .files
                .insert(path.into(), text[..text.len() / 2].into());
            return Err(Error::Unknown("connection lost".into()));
        }
        machine.files.insert(path.into(), text.into());
        Ok(())
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let files = &mut lock(self).files;
        let text = files.remove(from).unwrap();
        files.insert(to.into(), text);
        Ok(())
    }

    async fn check(&self, _: &str) -> Result<()> {
        match lock(self).fault {
            Some(Fault::FailedCheck) => Err(Error::Unknown("refused".into())),
            _ => Ok(()),
        }
    }

    async fn reload(&self) -> Result<()> {
        let mut machine = lock(self);
        if machine.fault != Some(Fault::SilentReload) {
            machine.reloads += 1;
            machine.running = machine.files.get(SITE.config_file).cloned();
        }
        Ok(())
    }

    async fn query(&self, command: &str) -> Result<Option<String>> {
        let mut machine = lock(self);
        let changes = command.split(';').filter(|it| it.starts_with("set "));
        machine.commands.extend(changes.map(String::from));
        Ok(machine.running.as_ref().map(|text| {
            let mut words = text
                .split_whitespace()
                .skip_while(|word| *word != "description");
            let description = words.nth(1).unwrap_or_default();
            match command {
                "show info" => format!("Pid: {}\ndescription: {description}\n", machine.reloads),
                _ => String::new(),
            }
        }))
    }
}

async fn serving(config: &Config) -> Mutex<Machine> {
    let host = Mutex::<Machine>::default();
    assert_eq!(inspect(&host, &SITE).await.unwrap().config, None);
    load(&host, &SITE, config).await.unwrap();
    host
}

#[tokio::test]
async fn a_pod_that_moves_is_followed_at_once_and_with_no_reload() {
    let without_pod = |index: usize| {
        let mut config = config(80);
        config.listeners[0].backends[index].role = Role::WithoutPod;
        config
    };
    let host = serving(&without_pod(1)).await;
    let running = load(&host, &SITE, &without_pod(0)).await.unwrap();
    assert_eq!(running.config, Some(without_pod(0)));
    assert_eq!(inspect(&host, &SITE).await.unwrap(), running);
    assert_eq!(running.unmanaged, [""; 0]);
    assert_eq!(lock(&host).reloads, 1);
    assert_eq!(
        lock(&host).commands,
        [
            "set server tcp-80/127.0.0.2:30080 health down",
            "set server tcp-80/127.0.0.2:30080 health up",
            "set server tcp-80/127.0.0.1:30080 health down",
        ]
    );
}

#[test]
fn the_version_is_read_from_either_banner() {
    for (banner, expected) in [
        ("HA-Proxy version 2.2.9-2+deb11u6 2023/12/23", Version(2, 2)),
        ("HAProxy version 3.0-dev1", Version(3, 0)),
        ("", Version(0, 0)),
    ] {
        assert_eq!(Version::parse(banner), expected, "{banner}");
    }
}

#[tokio::test]
async fn loading_what_runs_already_writes_nothing() {
    let host = serving(&config(80)).await;
    let before = lock(&host).clone();
    let running = load(&host, &SITE, &config(80)).await.unwrap();
    assert_eq!(running.config, Some(config(80)));
    assert_eq!(*lock(&host), before);
}

#[tokio::test(start_paused = true)]
async fn a_failed_load_leaves_the_last_good_file_running_and_on_disk() {
    for fault in [
        Fault::DroppedUpload,
        Fault::FailedCheck,
        Fault::SilentReload,
    ] {
        let host = serving(&config(80)).await;
        lock(&host).fault = Some(fault);
        load(&host, &SITE, &config(81)).await.unwrap_err();
        let running = inspect(&host, &SITE).await.unwrap();
        assert_eq!(
            (running.config, running.unmanaged),
            (Some(config(80)), vec![]),
            "{fault:?}"
        );

        lock(&host).fault = None;
        load(&host, &SITE, &config(81)).await.unwrap();
        assert_eq!(
            inspect(&host, &SITE).await.unwrap().config,
            Some(config(81))
        );
    }
}

#[tokio::test]
async fn a_file_that_matches_but_was_never_loaded_is_loaded() {
    let host = serving(&config(80)).await;
    let wanted = File::render(&config(81), &SITE).text;
    host.write(SITE.config_file, &wanted).await.unwrap();
    assert_eq!(
        inspect(&host, &SITE).await.unwrap().config,
        Some(config(80))
    );
    load(&host, &SITE, &config(81)).await.unwrap();
    assert_eq!(lock(&host).running, Some(wanted));
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_kept_the_digest_is_unmanaged_until_a_reload_has_undone_it() {
    let host = serving(&config(80)).await;
    let good = File::render(&config(80), &SITE).text;
    host.write(SITE.config_file, &good.replace("86400s", "86399s"))
        .await
        .unwrap();
    host.reload().await.unwrap();
    assert_eq!(inspect(&host, &SITE).await.unwrap().unmanaged.len(), 1);

    lock(&host).fault = Some(Fault::SilentReload);
    load(&host, &SITE, &config(80)).await.unwrap_err();
    assert_eq!(inspect(&host, &SITE).await.unwrap().unmanaged.len(), 1);

    lock(&host).fault = None;
    load(&host, &SITE, &config(80)).await.unwrap();
    assert_eq!(lock(&host).running, Some(good));
}

#[tokio::test]
async fn a_configuration_from_elsewhere_is_unmanaged() {
    let host = Mutex::<Machine>::default();
    host.write(SITE.config_file, "global\n").await.unwrap();
    host.reload().await.unwrap();
    let running = inspect(&host, &SITE).await.unwrap();
    assert_eq!((running.config, running.unmanaged.len()), (None, 1));
}

#[tokio::test]
async fn a_stopped_haproxy_shows_what_its_next_start_would_serve() {
    let host = serving(&config(80)).await;
    lock(&host).running = None;
    let stopped = inspect(&host, &SITE).await.unwrap();
    assert_eq!(stopped.config, Some(config(80)));
    assert_eq!(stopped.process, Process::Stopped);
    let started = load(&host, &SITE, &config(80)).await.unwrap();
    assert!(started.process == Process::Current && started.unmanaged.is_empty());
    assert!(lock(&host).running.is_some());
}

#[tokio::test]
async fn a_file_that_another_version_rendered_is_read_and_then_replaced() {
    let ours = File::render(&config(80), &SITE);
    let body = ours.text.splitn(4, '\n').nth(3).unwrap().trim_end();
    let theirs = File::sealed(config(80), &body.replace("retries 5", "retries 2"));
    let host = Mutex::<Machine>::default();
    host.write(SITE.config_file, &theirs.text).await.unwrap();
    host.reload().await.unwrap();
    let running = inspect(&host, &SITE).await.unwrap();
    assert_eq!(
        (running.config, running.process),
        (Some(config(80)), Process::Outdated)
    );
    load(&host, &SITE, &config(80)).await.unwrap();
    assert_eq!(lock(&host).running, Some(ours.text));
}
