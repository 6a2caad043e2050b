use std::process::Command;

use mooring_e2e::{clouddk::SshKey, process::run, scratch::Scratch};

use super::*;

/// A well-formed key of the type `ssh-future`.
const FUTURE_KEY: &str = "ssh-future AAAACnNzaC1mdXR1cmUAAAABAA==";

fn machine(address: &str, port: u16) -> Machine {
    Machine {
        address: address.parse().unwrap(),
        port,
        user: "root".into(),
    }
}

fn read(text: &str) -> Result<HostKeys> {
    host_keys(text, &machine("192.0.2.2", 22))
}

/// As a line has it, and as it is read.
async fn new_key() -> (String, KeyData) {
    let text = SshKey::ed25519().await.public().trim().to_owned();
    let key = PublicKey::from_openssh(&text).unwrap().into();
    (text, key)
}

fn keygen(options: &[&str], file: &std::path::Path) -> Command {
    let mut command = Command::new("ssh-keygen");
    command.args(options).arg("-f").arg(file);
    command
}

#[tokio::test]
async fn a_line_names_the_machines_that_ssh_keygen_finds_in_it() {
    let ((key, _), scratch) = (new_key().await, Scratch::new("known-hosts"));
    let mut lines = Vec::from(
        [
            "192.0.2.2",
            "lb1,192.0.2.22,fd00::a",
            "FD00::A",
            "*",
            "192.0.2.?",
            "192.0.2.??",
            "*.2",
            "1*2*2*2",
            "192.0.2.2*",
            "192.0.2",
            "192.0.2.0/24",
            "!192.0.2.2",
            "*,!192.0.2.2",
            "!192.0.2.2?,192.0.2.*",
            "[192.0.2.2]:2222",
            "[192.0.2.2]:222",
            "[192.0.2.*]:*2",
            "[fd00::a]:2222",
            "[*]:2222,![192.0.2.2]:*",
            "# 192.0.2.2",
        ]
        .map(|names| format!("{names} {key}\n")),
    );
    for name in ["192.0.2.2", "[192.0.2.2]:2222", "fd00::a"] {
        let file = scratch.write("hashed", format!("{name} {key}\n"));
        run(keygen(&["-H"], &file), b"").await.success();
        lines.push(std::fs::read_to_string(file).unwrap());
    }
    let file = scratch.write("all", lines.concat());
    let search = async |name: &str| run(keygen(&["-F", name], &file), b"").await.success();
    for address in ["192.0.2.2", "192.0.2.22", "fd00::a"] {
        let plain = search(address).await;
        // `ssh` looks for the plain address if it finds nothing with the port.
        let either = search(&format!("[{address}]:2222")).await + &plain;
        for (port, found) in [(22, plain), (2222, either)] {
            for (number, line) in (1..).zip(&lines) {
                let given = host_keys(line, &machine(address, port)).unwrap();
                let expected = found.contains(&format!("found: line {number} "));
                assert_eq!(given.identifies(), expected, "{address} {port}: {line}");
            }
        }
    }
}

#[tokio::test]
async fn keys_for_the_port_replace_those_for_the_address_but_a_fingerprint_always_counts() {
    let ((plain, plain_key), (other, other_key)) = (new_key().await, new_key().await);
    let fingerprint = ssh::fingerprint(&plain_key);
    let text = format!(
        "192.0.2.2 {plain}\n[192.0.2.2]:2222,[192.0.2.2]:22 {other}\n192.0.2.2\t{fingerprint}="
    );
    let on = |port| host_keys(&text, &machine("192.0.2.2", port)).unwrap();
    assert_eq!(on(22).keys, [other_key.clone(), plain_key.clone()]);
    assert_eq!(on(2222).keys, [other_key]);
    assert_eq!(on(2223).keys, [plain_key]);
    assert_eq!(on(2222).fingerprints, [fingerprint]);
}

#[tokio::test]
async fn a_users_whole_file_is_read() {
    let ((host, host_key), (authority, authority_key)) = (new_key().await, new_key().await);
    let (revoked, revoked_key) = new_key().await;
    let lines = [
        "# 192.0.2.2:22 SSH-2.0",
        "",
        "old.example.com 1024 35 1234567890",
        "192.0.2.3 ssh-ed25519 cut",
        "192.0.2.4",
        "|1|not|hashed ssh-rsa AAAA",
        "@future example.com a b",
        "@revoked",
        &format!("192.0.2.2 {FUTURE_KEY}"),
        &format!("@revoked * {FUTURE_KEY}"),
        &format!("\u{feff}192.0.2.2 {host}"),
        &format!("  @cert-authority\t192.0.2.* {authority}"),
        &format!("@cert-authority *.example.com {revoked}"),
        &format!("@revoked * {revoked}"),
    ];
    let expected = HostKeys {
        keys: vec![host_key],
        authorities: vec![authority_key],
        revoked: vec![ssh::fingerprint(&revoked_key)],
        ..HostKeys::default()
    };
    assert_eq!(read(&lines.join("\r\n")).unwrap(), expected);
}

#[tokio::test]
async fn a_line_for_the_machine_that_cannot_be_used_is_an_error() {
    let (key, _) = new_key().await;
    for (line, words) in [
        ("192.0.2.2", "ADDRESS TYPE KEY"),
        ("192.0.2.2 SHA256:short", "SHA256:FINGERPRINT"),
        (&format!("192.0.2.2 {}", &key[..52]), "ADDRESS TYPE KEY"),
        ("@revoked * a b", "ADDRESS TYPE KEY"),
        (&format!("@revoke 192.0.2.2 {key}"), "@revoked"),
        (&format!("192.0.2.2 {FUTURE_KEY}"), "ssh-future"),
    ] {
        let error = read(&format!("# first\n{line}")).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(words), "{error}");
    }
}
