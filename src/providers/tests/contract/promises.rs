//! One function for each promise. One that is missing from the macros' lists is dead code.

use anyhow::{Context, Result};

use super::Account;
use crate::{
    model::{Backend, Mark, Order, Owner, Process, ProviderData},
    providers::{
        Error,
        Priority::Change,
        steps::{self, Steps, Tracked},
    },
};

/// A balancer that runs its order.
async fn serving(account: &Account) -> Result<(Steps, Tracked, Order)> {
    let (steps, order) = (account.connect()?, account.order("web"));
    let mut web = steps.create(&order).await?;
    steps.configure(&mut web, &order).await?;
    Ok((steps, web, order))
}

/// A balancer that was deleted, as it was last seen.
async fn deleted(account: &Account) -> Result<(Steps, Tracked)> {
    let steps = account.connect()?;
    let web = steps.create(&account.order("web")).await?;
    steps.delete(&web.balancer).await?;
    Ok((steps, web))
}

/// The reply to the write and a later look must both show the order, and nothing besides.
async fn assert_read_back(steps: &Steps, it: &mut Tracked, order: &Order) -> Result<()> {
    for inspection in [steps.configure(it, order).await?, steps.inspect(it).await?] {
        assert_eq!(inspection.config.as_ref(), Some(&order.config));
        assert_eq!(inspection.unmanaged, [""; 0]);
        assert_eq!(inspection.process, Process::Current);
    }
    Ok(())
}

fn retained(order: &Order) -> Mark {
    Mark {
        retained: true,
        ..order.mark.clone()
    }
}

pub async fn a_list_holds_nothing_but_balancers(account: &Account) -> Result<()> {
    assert_eq!(account.connect()?.list().await?, []);
    Ok(())
}

pub async fn a_list_holds_every_balancer_whoever_owns_it(account: &Account) -> Result<()> {
    let (steps, ours, mut theirs) = (account.connect()?, account.order("a"), account.order("b"));
    theirs.mark.identity.cluster = "another".into();
    steps.create(&ours).await?;
    steps.create(&theirs).await?;
    let mut listed = account.connect()?.list().await?;
    listed.sort_by_key(|it| it.name.clone());
    let owners: Vec<_> = listed.into_iter().map(|it| it.owner).collect();
    assert_eq!(owners, [ours.mark, theirs.mark].map(Owner::Marked));
    Ok(())
}

pub async fn get_agrees_with_the_list(account: &Account) -> Result<()> {
    let steps = account.connect()?;
    let web = steps.create(&account.order("web")).await?;
    let found = steps.get(&web.balancer.id).await?.context("it is absent")?;
    assert_eq!(steps.list().await?, [found]);
    Ok(())
}

pub async fn a_new_balancer_has_its_mark_from_the_first_moment(account: &Account) -> Result<()> {
    let (steps, order) = (account.connect()?, account.order("web"));
    let created = steps.balancers.create(&order).await?.balancer;
    assert_eq!(created.mark(), Some(&order.mark));
    let found = account.connect()?.get(&created.id).await?;
    assert_eq!(found.map(|it| it.owner), Some(Owner::Marked(order.mark)));
    Ok(())
}

pub async fn each_balancer_gets_an_id_and_an_address_of_its_own(account: &Account) -> Result<()> {
    let steps = account.connect()?;
    let one = steps.create(&account.order("one")).await?.balancer;
    let other = steps.create(&account.order("other")).await?.balancer;
    assert_ne!(one.id, other.id);
    let shared = one.addresses.iter().find(|it| other.addresses.contains(it));
    assert_eq!(shared, None);
    Ok(())
}

pub async fn the_longest_mark_is_stored_whole(account: &Account) -> Result<()> {
    let (steps, order) = (account.connect()?, account.order("web"));
    let mut web = steps.create(&order).await?;
    let mark = steps::longest_mark(&order.mark);
    assert_eq!(steps.mark(&mut web, &mark).await?.mark(), Some(&mark));
    let found = account.connect()?.get(&web.balancer.id).await?;
    assert_eq!(found.map(|it| it.owner), Some(Owner::Marked(mark)));
    Ok(())
}

pub async fn a_mark_is_refused_if_the_owner_has_changed(account: &Account) -> Result<()> {
    let (steps, order) = (account.connect()?, account.order("web"));
    let mut web = steps.create(&order).await?;
    let (stale, rival) = (web.balancer.clone(), account.order("rival").mark);
    account.connect()?.mark(&mut web, &rival).await?;
    let refusal = steps.balancers.mark(&stale, &retained(&order)).await;
    assert!(matches!(refusal, Err(Error::Busy(_))), "{refusal:?}");
    let found = steps.get(&stale.id).await?;
    assert_eq!(found.map(|it| it.owner), Some(Owner::Marked(rival)));
    Ok(())
}

pub async fn a_deleted_balancer_goes_and_no_other(account: &Account) -> Result<()> {
    let steps = account.connect()?;
    let kept = steps.create(&account.order("kept")).await?.balancer;
    let unwanted = steps.create(&account.order("unwanted")).await?.balancer;
    steps.delete(&unwanted).await?;
    assert_eq!(steps.get(&unwanted.id).await?, None);
    assert_eq!(steps.list().await?, [kept]);
    Ok(())
}

pub async fn get_finds_nothing_for_an_id_that_never_existed(account: &Account) -> Result<()> {
    assert_eq!(account.connect()?.get("no-such-balancer").await?, None);
    Ok(())
}

pub async fn an_absent_balancer_is_not_found_and_not_made_again(account: &Account) -> Result<()> {
    let (steps, Tracked { balancer, data }) = deleted(account).await?;
    let (cloud, order) = (&steps.balancers, account.order("web"));
    for (call, error) in [
        (
            "inspect",
            cloud.inspect(&balancer, &data, Change).await.err(),
        ),
        (
            "configure",
            cloud.configure(&balancer, &data, &order).await.err(),
        ),
        ("mark", cloud.mark(&balancer, &order.mark).await.err()),
    ] {
        assert!(
            matches!(error, Some(Error::NotFound(_))),
            "{call}: {error:?}"
        );
    }
    assert_eq!(steps.list().await?, []);
    Ok(())
}

pub async fn deleting_an_absent_balancer_succeeds_or_finds_nothing(
    account: &Account,
) -> Result<()> {
    let (steps, web) = deleted(account).await?;
    let again = steps.balancers.delete(&web.balancer).await;
    assert!(
        matches!(again, Ok(()) | Err(Error::NotFound(_))),
        "{again:?}"
    );
    Ok(())
}

pub async fn a_deposed_leader_neither_creates_nor_marks_nor_deletes(
    account: &Account,
) -> Result<()> {
    let (steps, order) = (account.connect()?, account.order("web"));
    let (cloud, web) = (&steps.balancers, steps.create(&order).await?.balancer);
    account.setup.fence.close();
    for (call, error) in [
        ("create", cloud.create(&account.order("other")).await.err()),
        ("mark", cloud.mark(&web, &retained(&order)).await.err()),
        ("delete", cloud.delete(&web).await.err()),
    ] {
        assert!(matches!(error, Some(Error::Unsent(_))), "{call}: {error:?}");
    }
    assert_eq!(steps.list().await?, [web]);
    Ok(())
}

pub async fn what_is_configured_is_read_back(account: &Account) -> Result<()> {
    let (steps, order) = (account.connect()?, account.order("web"));
    let mut web = steps.create(&order).await?;
    assert_read_back(&steps, &mut web, &order).await
}

pub async fn every_declared_capability_is_read_back(account: &Account) -> Result<()> {
    let (steps, mut order) = (account.connect()?, account.order("web"));
    let mut web = steps.create(&order).await?;
    let can = account.driver.capabilities;
    let config = &mut order.config;
    config.listeners = can
        .protocols
        .iter()
        .map(|it| account.listener(*it))
        .collect();
    let first = &mut config.listeners[0];
    first.proxy_protocol = true;
    first.health_check_port = can.http_health_checks.then_some(first.backends[0].port + 2);
    first.backends.push(Backend {
        port: first.backends[0].port + 1,
        weight: 7,
        ..first.backends[0]
    });
    config.listeners.sort_by_key(|it| it.key());
    config.source_ranges = vec!["192.0.2.0/24".parse()?, "198.51.100.7/32".parse()?];
    for algorithm in can.algorithms {
        order.config.tuning = steps::unusual_tuning(can, *algorithm);
        assert_read_back(&steps, &mut web, &order).await?;
    }
    Ok(())
}

pub async fn a_change_replaces_the_configuration_and_keeps_the_address_and_the_mark(
    account: &Account,
) -> Result<()> {
    let (steps, mut web, order) = serving(account).await?;
    let before = web.balancer.clone();
    assert_read_back(&steps, &mut web, &account.order("renamed")).await?;
    assert_eq!(web.balancer.name, "renamed");
    assert_eq!(web.balancer.addresses, before.addresses);
    assert_eq!(web.balancer.mark(), Some(&order.mark));
    Ok(())
}

pub async fn a_parked_listener_has_no_backends_until_it_is_given_some(
    account: &Account,
) -> Result<()> {
    let (steps, mut web, order) = serving(account).await?;
    let mut parked = order.clone();
    parked.config.listeners[0].backends.clear();
    assert_read_back(&steps, &mut web, &parked).await?;
    assert_read_back(&steps, &mut web, &order).await
}

pub async fn a_mark_changes_nothing_else(account: &Account) -> Result<()> {
    let (steps, mut web, order) = serving(account).await?;
    let mut expected = web.balancer.clone();
    expected.owner = Owner::Marked(retained(&order));
    steps.mark(&mut web, &retained(&order)).await?;
    expected.updated = web.balancer.updated;
    assert_eq!(web.balancer, expected);
    assert_eq!(steps.inspect(&mut web).await?.config, Some(order.config));
    Ok(())
}

/// On a new balancer, where a provider may have set-up left to do.
pub async fn inspecting_changes_nothing(account: &Account) -> Result<()> {
    let steps = account.connect()?;
    let mut web = steps.create(&account.order("web")).await?;
    // Any write would now fail.
    account.setup.fence.close();
    let (first, second) = (
        steps.inspect(&mut web).await?,
        steps.inspect(&mut web).await?,
    );
    assert_eq!(
        (first.config, first.unmanaged),
        (second.config, second.unmanaged)
    );
    assert_eq!(steps.list().await?, [web.balancer]);
    Ok(())
}

pub async fn a_deposed_leader_configures_nothing(account: &Account) -> Result<()> {
    let (steps, mut web, order) = serving(account).await?;
    account.setup.fence.close();
    let change = account.order("web");
    let refusal = steps
        .balancers
        .configure(&web.balancer, &web.data, &change)
        .await;
    assert!(matches!(refusal, Err(Error::Unsent(_))), "{refusal:?}");
    assert_eq!(steps.inspect(&mut web).await?.config, Some(order.config));
    Ok(())
}

pub async fn new_state_means_that_nothing_was_done(account: &Account) -> Result<()> {
    let (steps, mut web, order) = serving(account).await?;
    let (change, lost) = (account.order("web"), ProviderData::default());
    let configure = async || {
        steps
            .balancers
            .configure(&web.balancer, &lost, &change)
            .await
    };
    let (state, running) = match steps.retry_while_busy(configure).await {
        Err(Error::NewState(state)) => (Some(state), order.config),
        outcome => outcome.map(|_| (None, change.config))?,
    };
    assert_eq!(state.is_some(), account.keeps_state);
    web.data.state = state;
    assert_eq!(steps.inspect(&mut web).await?.config, Some(running));
    Ok(())
}

pub async fn the_kept_state_is_all_that_a_new_process_needs(account: &Account) -> Result<()> {
    let (_, mut web, order) = serving(account).await?;
    let (restarted, kept) = (account.connect()?, web.data.clone());
    assert_eq!(kept.state.is_some(), account.keeps_state);
    assert_eq!(
        restarted.inspect(&mut web).await?.config,
        Some(order.config)
    );
    assert_read_back(&restarted, &mut web, &account.order("web")).await?;
    assert_eq!(web.data, kept);
    Ok(())
}
