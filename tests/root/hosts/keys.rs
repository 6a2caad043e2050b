//! Host keys and private keys against a real sshd, with the real `ssh` beside Mooring.

use std::path::Path;
use std::process::Command;

use mooring_e2e::bed::Provider;
use mooring_e2e::clouddk::SshKey;
use mooring_e2e::hosts::Hosts;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::run;
use mooring_e2e::scratch::Scratch;

use super::support::*;

/// Besides the machine's Ed25519 key: two more of its own, two authorities, and a stranger's.
const MORE_KEYS: &str = "
cd /etc/ssh
new() { ssh-keygen -q -N '' -f $1 -t $2 -b $3; }
new ssh_host_ecdsa_key ecdsa 256; new ssh_host_rsa_key rsa 2048
new ca ed25519 256; new rsa_ca rsa 2048; new stranger ed25519 256";

const UNKNOWN: Option<&str> = Some("not the pinned one");
const REVOKED: Option<&str> = Some("revokes that key");

/// One machine, whose sshd notes each attempt at a login.
struct Site {
    hosts: Hosts,
    files: Scratch,
    address: String,
}

impl Site {
    async fn new() -> Self {
        let hosts = installed(1).await;
        hosts.machine(0).sh(MORE_KEYS).await;
        let site = Self {
            address: hosts.machine(0).address().to_string(),
            files: Scratch::new("keys"),
            hosts,
        };
        site.sshd("").await;
        site
    }

    async fn sshd(&self, settings: &str) {
        let note = r"AuthorizedKeysFile none\nAuthorizedKeysCommandUser root\nAuthorizedKeysCommand /bin/sh -c \042touch /tried; cat /root/.ssh/authorized_keys\042";
        let script = format!(
            "printf '{settings}\\n{note}\\n' >/etc/ssh/sshd_config.d/test.conf
            systemctl reset-failed ssh; systemctl restart ssh"
        );
        self.hosts.machine(0).sh(&script).await;
    }

    /// The line that gives the public key in this file for the machine.
    async fn line(&self, file: &str) -> String {
        let read = format!("cat /etc/ssh/{file}.pub");
        let key = self.hosts.machine(0).sh(&read).await;
        format!("{} {key}\n", self.address)
    }

    async fn fingerprint_line(&self, file: &str) -> String {
        let read = format!("ssh-keygen -lf /etc/ssh/{file}.pub | cut -d ' ' -f 2");
        let fingerprint = self.hosts.machine(0).sh(&read).await;
        format!("{} {fingerprint}\n", self.address)
    }

    /// Mooring logs in, or says `refusal` and tries no login.
    async fn check(&self, known_hosts: &str, key: &Path, refusal: Option<&str>) {
        let machine = self.hosts.machine(0);
        machine.sh("rm -f /tried").await;
        let output = (self
            .hosts
            .connect(Mooring::new(env!("CARGO_BIN_EXE_mooring"))))
        .env("HOSTS_KNOWN_HOSTS", known_hosts)
        .env("HOSTS_SSH_PRIVATE_KEY_FILE", key)
        .run(&["verify"])
        .await;
        let said = format!("{output:?}");
        let is_as_expected = refusal.map_or(output.code == Some(0), |words| said.contains(words));
        assert!(is_as_expected, "{known_hosts}: {said}");
        let tried = machine.run("test -e /tried").await.code == Some(0);
        assert_eq!(tried, refusal.is_none(), "{known_hosts}");
    }

    /// As `check`, and `ssh` agrees.
    async fn compare(&self, known_hosts: &str, key: &Path, refusal: Option<&str>) {
        self.check(known_hosts, key, refusal).await;
        let file = self.files.write("known_hosts", known_hosts);
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-l", "root", "-i"]).arg(key);
        for option in [
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "KexAlgorithms=curve25519-sha256",
            &format!("UserKnownHostsFile={}", file.display()),
        ] {
            ssh.args(["-o", option]);
        }
        ssh.args([&self.address, "true"]);
        let output = run(ssh, b"").await;
        assert_eq!(
            output.code == Some(0),
            refusal.is_none(),
            "{known_hosts}: {output:?}"
        );
    }
}

#[tokio::test]
async fn any_of_a_hosts_keys_identifies_it_unless_it_is_revoked() {
    let site = Site::new().await;
    let key = &site.hosts.key.path();
    let stranger = site.line("stranger").await;
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let file = format!("ssh_host_{kind}_key");
        let line = site.line(&file).await;
        site.compare(&line, key, None).await;
        site.compare(&format!("{line}@revoked {line}"), key, REVOKED)
            .await;
        site.check(&site.fingerprint_line(&file).await, key, None)
            .await;
    }
    site.compare(&stranger, key, UNKNOWN).await;
    site.check(&site.fingerprint_line("stranger").await, key, UNKNOWN)
        .await;
    // With only revocations, the first key is pinned unless it is one of them.
    site.check(&format!("@revoked {stranger}"), key, None).await;
    let first = site.line("ssh_host_ed25519_key").await;
    site.compare(&format!("@revoked {first}"), key, REVOKED)
        .await;
}

#[tokio::test]
async fn a_host_certificate_counts_if_it_is_valid_for_the_address() {
    let site = Site::new().await;
    let (key, address) = (&site.hosts.key.path(), &site.address);
    let (ca, rsa_ca) = (site.line("ca").await, site.line("rsa_ca").await);
    let authorities = format!("@cert-authority {ca}@cert-authority {rsa_ca}");
    site.compare(&authorities, key, UNKNOWN).await;

    let certify = async |options: &str| {
        let sign =
            format!("cd /etc/ssh; ssh-keygen -q -h -I host {options} ssh_host_ecdsa_key.pub");
        site.hosts.machine(0).sh(&sign).await;
        site.sshd("HostCertificate /etc/ssh/ssh_host_ecdsa_key-cert.pub")
            .await;
    };
    for (options, refusal) in [
        (&*format!("-s ca -n lb1,{address} -V -1h:+1h"), None),
        ("-s rsa_ca", None),
        ("-s rsa_ca -t ssh-rsa", Some("SHA-1")),
        ("-s stranger", Some("another authority")),
        ("-s ca -V -2h:-1h", Some("has expired")),
        ("-s ca -V +1h:+2h", Some("not valid yet")),
        ("-s ca -O critical:future", Some("critical options")),
        ("-s ca -n lb1", Some("among its principals")),
    ] {
        certify(options).await;
        site.compare(&authorities, key, refusal).await;
    }
    // A plain key still counts, in the certificate or beside it.
    let certified = site.line("ssh_host_ecdsa_key").await;
    site.compare(&format!("{authorities}{certified}"), key, None)
        .await;
    let other = site.line("ssh_host_rsa_key").await;
    site.check(&format!("{authorities}{other}"), key, None)
        .await;

    certify("-s ca").await;
    for revoked in [ca, certified] {
        site.compare(&format!("{authorities}@revoked {revoked}"), key, REVOKED)
            .await;
    }
}

#[tokio::test]
async fn rsa_and_ecdsa_keys_log_in_to_an_sshd_that_offers_few_algorithms() {
    let site = Site::new().await;
    let known_hosts = site.line("ssh_host_rsa_key").await;
    for (options, algorithm) in [
        (["-t", "rsa", "-b", "2048", "-m", "PEM"], "rsa-sha2-256"),
        (["-t", "rsa", "-b", "2048", "-m", "PKCS8"], "rsa-sha2-512"),
        (
            ["-t", "ecdsa", "-b", "256", "-m", "PEM"],
            "ecdsa-sha2-nistp256",
        ),
        (
            ["-t", "ecdsa", "-b", "521", "-m", "PKCS8"],
            "ecdsa-sha2-nistp521",
        ),
    ] {
        let key = SshKey::generate(&options).await;
        let authorize = format!("echo '{}' >/root/.ssh/authorized_keys", key.public());
        site.hosts.machine(0).sh(&authorize).await;
        site.sshd(&format!(
            r"PubkeyAcceptedAlgorithms {algorithm}\nHostKeyAlgorithms rsa-sha2-256\nCiphers aes256-gcm@openssh.com"
        ))
        .await;
        // `ssh` 9.2 fails the first: it believes sshd, which announces both RSA hashes.
        site.check(&known_hosts, &key.path(), None).await;
    }
}

#[tokio::test]
async fn a_new_process_trusts_a_pinned_host_that_has_gained_a_preferred_key() {
    let site = Site::new().await;
    site.sshd("HostKeyAlgorithms ecdsa-sha2-nistp256").await;
    let pinned = site.fingerprint_line("ssh_host_ecdsa_key").await;
    let mut bed = start(on(site.hosts)).await;
    App::serve(&bed, &service("web")).await;
    bed.mooring.stop().await;
    let machine = bed.cloud.machine(0);
    machine
        .sh("rm /etc/ssh/sshd_config.d/test.conf; systemctl restart ssh")
        .await;

    bed.mooring.start().await;
    App::serve(&bed, &service("next")).await;
    let logs = bed.mooring.logs();
    assert!(!logs.contains("not the pinned one"), "{logs}");
    let ledger = machine.sh("cat /var/lib/mooring/current/ledger.json").await;
    assert!(
        ledger.contains(pinned.split_whitespace().last().unwrap()),
        "{ledger}"
    );
}
