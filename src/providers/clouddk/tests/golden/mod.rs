//! What format version 1 stores at Cloud.dk. Every value here came from the release, and running
//! machines carry it: when a test fails, change the code and not the value.

use async_trait::async_trait;
use russh::keys::{
    PrivateKey,
    ssh_key::{LineEnding, private::Ed25519Keypair},
};

use crate::providers::clouddk::{keys, label::Label, machine::SITE};
use crate::{
    haproxy::{self, Host},
    model::{
        Algorithm, Backend, Config, Identity, Listener, Mark, Process, Protocol, Role, Seconds,
        Tuning,
    },
    providers::{Result, credential::Environment},
};

const SALT: &str = "0123456789ab";
/// As format versions 1 and 2 have it.
const EARLIER_FILE: &str = include_str!("haproxy-v1.cfg");
const FILE: &str = include_str!("haproxy.cfg");

#[test]
fn the_label_of_a_server() {
    let labels = [
        (false, None, "mooring_v1_one_shop_web.v2_0123456789ab"),
        (
            true,
            None,
            "mooring_v1_one_shop_web.v2_retained_0123456789ab",
        ),
        (
            false,
            Some("9f3a61c2-pr"),
            "mooring_v1_one_shop_web.v2_hold-9f3a61c2-pr_0123456789ab",
        ),
        (
            true,
            Some("9f3a61c2-p"),
            "mooring_v1_one_shop_web.v2_retained_hold-9f3a61c2-p_0123456789ab",
        ),
    ];
    for (retained, hold, text) in labels {
        let mark = Mark {
            identity: Identity {
                cluster: "one".into(),
                namespace: "shop".into(),
                name: "web.v2".into(),
            },
            retained,
            hold: hold.map(String::from),
            taker: None,
            former: None,
        };
        let label = Label::new(&mark, Some(SALT.into()));
        assert_eq!(label.text(), text);
        assert_eq!(Label::read(text), Some(label));
    }
}

/// These two parts are newer than the release, which leaves such a machine alone.
#[test]
fn the_label_of_a_server_with_a_taker_and_a_moved_sshd() {
    let parts = [
        ("retained_for-00112233aabbccdd", true, 22),
        ("ssh-65022", false, 65_022),
        (
            "retained_hold-9f3a61c2-p_for-00112233aabbccdd_ssh-65022",
            true,
            65_022,
        ),
    ];
    for (parts, has_taker, ssh_port) in parts {
        let text = format!("mooring_v1_one_shop_web_{parts}_{SALT}");
        let label = Label::read(&text).unwrap();
        let taker = has_taker.then_some("00112233aabbccdd");
        assert_eq!(
            (label.mark.taker.as_deref(), label.ssh_port),
            (taker, ssh_port)
        );
        assert_eq!(label.text(), text);
    }
}

/// It is the only way into a machine that was ordered before an upgrade and is set up after it.
#[test]
fn the_first_root_password_of_a_server() {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32]));
    let file = key.to_openssh(LineEnding::LF).unwrap().to_string();
    let environment = Environment::from_iter([("CLOUDDK_SSH_PRIVATE_KEY".into(), file)]);
    let keys = keys::Source::new(&environment).unwrap().read().unwrap();
    assert_eq!(
        keys.current.root_password(SALT),
        "Mrg1610de2d75fb8a4a7a42ab04be00a1a0ae850620b2b63c61b72adb10c4ac1"
    );
}

/// A machine that runs this file, and must only be read.
struct Machine(&'static str);

#[async_trait]
impl Host for Machine {
    async fn read(&self, path: &str) -> Result<Option<String>> {
        Ok((path == "/etc/haproxy/haproxy.cfg").then(|| self.0.into()))
    }

    async fn query(&self, _: &str) -> Result<Option<String>> {
        let mut lines = self.0.lines();
        let digest = lines.find_map(|line| line.trim().strip_prefix("description "));
        Ok(digest.map(|digest| format!("Pid: 1\ndescription: {digest}\n")))
    }

    async fn write(&self, path: &str, text: &str) -> Result<()> {
        panic!("{path} is written:\n{text}")
    }

    async fn rename(&self, _: &str, to: &str) -> Result<()> {
        panic!("{to} is replaced")
    }

    async fn check(&self, path: &str) -> Result<()> {
        panic!("{path} is checked")
    }

    async fn reload(&self) -> Result<()> {
        panic!("HAProxy is reloaded")
    }
}

fn config() -> Config {
    let backend = |address: &str, weight| Backend {
        address: address.parse().unwrap(),
        port: 30080,
        weight,
        role: Role::Serving,
    };
    let listener = |port, proxy_protocol, health_check_port| Listener {
        port,
        protocol: Protocol::Tcp,
        proxy_protocol,
        direct: false,
        health_check_port,
        backends: vec![backend("192.0.2.1", 1), backend("2001:db8::2", 7)],
    };
    let parked = Listener {
        backends: Vec::new(),
        ..listener(84, false, None)
    };
    Config {
        name: String::new(),
        listeners: vec![
            listener(80, false, None),
            listener(81, true, None),
            listener(82, false, Some(30999)),
            listener(83, true, Some(30999)),
            parked,
        ],
        tuning: Tuning {
            algorithm: Some(Algorithm::SourceHash),
            connection_limit: Some(2000),
            client_timeout: Some(Seconds(120)),
            server_timeout: Some(Seconds(45)),
            check_interval: Some(Seconds(7)),
            check_timeout: Some(Seconds(9)),
            healthy_threshold: Some(4),
            unhealthy_threshold: Some(2),
            ..Tuning::NONE
        },
        source_ranges: (["203.0.113.0/24", "2001:db8::/32"].map(|it| it.parse().unwrap())).into(),
        dedicated_cluster: None,
        families: Vec::new(),
    }
}

#[tokio::test]
async fn the_haproxy_file_reads_as_its_configuration() {
    let running = haproxy::inspect(&Machine(EARLIER_FILE), &SITE)
        .await
        .unwrap();
    assert_eq!(running.config, Some(config()));
}

#[tokio::test]
async fn the_haproxy_file_of_an_earlier_release_is_known_as_one_to_replace() {
    let running = haproxy::inspect(&Machine(EARLIER_FILE), &SITE)
        .await
        .unwrap();
    assert_eq!(running.process, Process::Outdated);
}

#[tokio::test]
async fn the_haproxy_file_is_not_rewritten_for_the_same_configuration() {
    let running = haproxy::load(&Machine(FILE), &SITE, &config())
        .await
        .unwrap();
    assert_eq!(running.process, Process::Current);
    assert_eq!(running.unmanaged, [""; 0]);
}
