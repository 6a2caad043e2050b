//! The providers' contract against the simulator, and the host key as the provider's state.

use std::{net::Ipv4Addr, rc::Rc};

use anyhow::Result;
use mooring_e2e::clouddk::{API_KEY, Cloud, SshKey};

use crate::providers::clouddk::host_key::ACCEPT;
use crate::{
    api::conditions::Reason,
    model::ProviderData,
    providers::{
        Error,
        Priority::Change,
        tests::contract::{self, Account},
    },
};

const ANOTHER_KEY: &str = "SHA256:another";

pub async fn account(cloud: Rc<Cloud>, node: Ipv4Addr) -> Account {
    cloud.add_server("worker", node);
    let variables = [
        ("CLOUDDK_API_KEY", API_KEY),
        ("CLOUDDK_DEFAULT_LOCATION", "dk1"),
        ("CLOUDDK_API_ENDPOINT", &cloud.endpoint()),
        (
            "CLOUDDK_SSH_PRIVATE_KEY",
            &SshKey::ed25519().await.private(),
        ),
    ];
    Account {
        driver: &crate::providers::clouddk::DRIVER,
        setup: contract::setup(&[], &variables),
        node: node.into(),
        keeps_state: true,
        _bed: Box::new(cloud),
    }
}

async fn without_machines() -> Account {
    let cloud = Cloud::start();
    cloud.configure(|config| config.boots_without_machine = true);
    account(cloud.into(), Ipv4Addr::LOCALHOST).await
}

async fn with_machines() -> Account {
    let cloud = Cloud::with_machines();
    let node = cloud.node_address();
    account(cloud.into(), node).await
}

contract::lifecycle_tests!(without_machines);
contract::configuration_tests!(
    #[ignore = "needs root: `make e2e` runs it"]
    with_machines
);

/// The answers of `inspect` and `configure` on a new machine. Its sshd takes nobody's login, so a
/// call that tried one would be refused. `data` is given the machine's fingerprint.
async fn answers(data: fn(&str) -> ProviderData) -> Result<(String, [Option<Error>; 2])> {
    answers_about("ed25519", data).await
}

/// The machine has an ECDSA key besides its Ed25519 one, and `data` is given the one of this type.
async fn answers_about(
    kind: &str,
    data: fn(&str) -> ProviderData,
) -> Result<(String, [Option<Error>; 2])> {
    let cloud = Rc::new(Cloud::with_machines());
    let deny = "echo 'DenyUsers *' >/etc/ssh/sshd_config.d/deny.conf
        ssh-keygen -q -t ecdsa -N '' -f /etc/ssh/ssh_host_ecdsa_key";
    cloud.configure(|config| config.first_boot = deny.into());
    let account = account(cloud.clone(), cloud.node_address()).await;
    let (steps, order) = (account.connect()?, account.order("web"));
    let web = steps.create(&order).await?.balancer;
    let machine = cloud.ordered()[0].machine();
    let presented = machine
        .sh(&format!(
            "ssh-keygen -lf /etc/ssh/ssh_host_{kind}_key.pub | cut -d' ' -f2"
        ))
        .await;
    let data = data(&presented);
    let inspect = async || steps.balancers.inspect(&web, &data, Change).await;
    let configure = async || steps.balancers.configure(&web, &data, &order).await;
    let answers = [
        steps.retry_while_busy(inspect).await.err(),
        steps.retry_while_busy(configure).await.err(),
    ];
    Ok((presented, answers))
}

fn pinned(key: &str, accepted: Option<&str>) -> ProviderData {
    ProviderData {
        state: Some(key.into()),
        annotations: accepted
            .map(|key| (ACCEPT.key.into(), key.into()))
            .into_iter()
            .collect(),
    }
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn the_first_host_key_is_new_state_before_any_login() -> Result<()> {
    let (presented, answers) = answers(|_| ProviderData::default()).await?;
    assert_eq!(answers.to_vec(), vec![Some(Error::NewState(presented)); 2]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn an_accepted_host_key_is_new_state_before_any_login() -> Result<()> {
    let (presented, answers) = answers_about("ecdsa", |key| pinned(ANOTHER_KEY, Some(key))).await?;
    assert_eq!(answers.to_vec(), vec![Some(Error::NewState(presented)); 2]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_host_key_that_is_neither_pinned_nor_accepted_needs_the_user() -> Result<()> {
    let (presented, answers) = answers(|_| pinned(ANOTHER_KEY, Some("SHA256:third"))).await?;
    let advice = format!("mooring.dev/accept-host-key={presented}");
    for answer in answers {
        assert!(
            matches!(&answer, Some(Error::NeedsUser { reason: Reason::HostKeyChanged, message }) if message.ends_with(&advice)),
            "{answer:?}"
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn the_pinned_host_key_gets_a_login_even_if_another_is_preferred() -> Result<()> {
    let (_, answers) = answers_about("ecdsa", |key| pinned(key, None)).await?;
    for answer in answers {
        let refusal = answer.map(|error| error.to_string()).unwrap_or_default();
        assert!(refusal.contains("refuses the root password"), "{refusal}");
    }
    Ok(())
}
