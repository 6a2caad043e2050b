//! Tables of states and the expected decision: the round's writes, and then the reason why it
//! stops.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use crate::{
    api::conditions::Reason,
    model::{Owner, Process, State, error::Error},
    plan::{
        account::Account,
        balancer::{
            Read, Requeue, Step, Write,
            memory::Failure,
            tests::{Example, FORMER_NAME, check, mark, node, provider},
        },
        handover::taker_digest,
    },
};

mod moves;

fn round(example: &mut Example) -> String {
    let (writes, outcome) = example.settle();
    let write = |write: &Write| match write {
        Write::Create { .. } => "create".into(),
        Write::Configure { why, .. } => format!("{why:?}"),
        Write::Mark { why, .. } => format!("mark {why:?}"),
        Write::Delete { balancer, why, .. } => format!("delete {} {why:?}", balancer.id),
    };
    let end = match outcome.requeue {
        Requeue::Never => "finalize".into(),
        Requeue::Search => format!("search {}", outcome.reason),
        Requeue::Grace => "grace".into(),
        _ => outcome.reason.to_string(),
    };
    let steps: Vec<String> = writes.iter().map(write).chain([end]).collect();
    steps.join(", ")
}

#[test]
#[rustfmt::skip]
fn an_object_with_no_balancer() {
    fn strangers(it: &mut Example) {
        it.cloud = Example::serving().cloud;
        it.balancer().owner = Owner::Nobody;
        it.balancer().name = "theirs".into();
    }
    check(&Example::new(), round, &[
        ("new", |_| {}, "create, UpToDate"),
        ("a bad setting", |it| it.annotate("max-nodes", "many"), "InvalidSetting"),
        ("no node port", |it| it.service["spec"]["ports"][0]["nodePort"] = 0.into(), "NothingToServe"),
        ("the wrong account", |it| it.account = Account::Wrong, "AccountUnproven"),
        ("source ranges", |it| it.service["spec"]["loadBalancerSourceRanges"] = ["10.0.0.0/8"].into(), "create, Follow, UpToDate"),
        ("its name is taken", |it| { strangers(it); it.annotate("cloud-name", "theirs") }, "Conflict"),
        ("adoptID names nothing", |it| it.annotate("adopt-id", "lb-1"), "Conflict"),
        ("an import", |it| { strangers(it); it.annotate("adopt-id", "lb-1") }, "UntrustedNamespace"),
        ("a trusted import", |it| { strangers(it); it.annotate("adopt-id", "lb-1"); it.policy.trusted_namespaces = vec!["shop".into()] }, "mark Adopt, UpToDate"),
        ("adoptID names a neighbour's", |it| { strangers(it); it.balancer().owner = mark("ours", "api"); it.annotate("adopt-id", "lb-1") }, "Conflict"),
        ("the old CCM's", |it| { strangers(it); it.balancer().name = FORMER_NAME.into() }, "mark TakeOver, UpToDate"),
        ("the old cluster's", |it| { strangers(it); it.balancer().owner = mark("former", "web") }, "mark Inherit, UpToDate"),
    ]);
}

#[test]
#[rustfmt::skip]
fn after_a_create_with_no_answer() {
    let mut base = Example::new();
    base.status.progress.creating_since = Some(Time(Timestamp::UNIX_EPOCH));
    check(&base, round, &[
        ("at first", |_| {}, "search Provisioning"),
        ("it shows up", |it| it.cloud = Example::serving().cloud, "UpToDate"),
        ("after a minute", |it| it.hints.searched = true, "create, UpToDate"),
        ("in the wrong account", |it| { it.hints.searched = true; it.account = Account::Wrong }, "AccountUnproven"),
        ("the object is deleted", Example::delete, "search Deleting"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_balancer_that_serves() {
    fn drift(it: &mut Example) {
        it.cloud[0].config.as_mut().unwrap().listeners[0].proxy_protocol = true;
    }
    check(&Example::serving(), round, &[
        ("nothing changes", |_| {}, "UpToDate"),
        ("a node joins", |it| it.nodes.push(node(3)), "Follow, UpToDate"),
        ("a node joins while the cloud is busy", |it| { it.nodes.push(node(3)); it.make_busy() }, "Updating"),
        ("a node joins under a bad setting", |it| { it.nodes.push(node(3)); it.annotate("max-nodes", "many") }, "Follow, UpToDate"),
        ("every node leaves", |it| it.nodes.clear(), "UpToDate"),
        ("an edit, after it failed with an address that was never shown", |it| { it.status.addresses.clear(); it.balancer().state = State::Failed("held".into()); it.annotate("proxy-protocol", "true") }, "Follow, CloudFailed"),
        ("drift, unchecked", drift, "UpToDate"),
        ("drift, checked", |it| { drift(it); it.hints.check_drift = true }, "RepairDrift, UpToDate"),
        ("its mark is removed", |it| it.balancer().owner = Owner::Nobody, "mark RestoreMark, UpToDate"),
        ("it was retained", |it| { it.mark().retained = true; it.lose_status() }, "mark Regain, UpToDate"),
        ("an edit ends its hold", |it| it.mark().hold = Some("0-p".into()), "mark Refresh, UpToDate"),
        ("its former owner has no balancer", |it| it.mark().former = Some(taker_digest(&Example::key().sibling("old"))), "UpToDate"),
        ("its former owner has another", |it| { it.add_duplicate(); it.cloud[1].balancer.owner = mark("ours", "old"); it.mark().former = Some(taker_digest(&Example::key().sibling("old"))) }, "mark Refresh, UpToDate"),
        ("another cluster claims it", |it| it.balancer().owner = mark("heir", "web"), "OwnedElsewhere"),
        ("it leaves the list", |it| it.cloud.clear(), "search Missing"),
        ("it stays away", |it| { it.cloud.clear(); it.hints.searched = true }, "create, UpToDate"),
        ("it stays away, in an unknown account", |it| { it.cloud.clear(); it.hints.searched = true; it.account = Account::Unknown }, "AccountUnproven"),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_an_edit_of_the_proxy_setting_ends_a_hold() {
    fn proxied(example: &mut Example) -> String {
        let steps = round(example);
        let running = example.cloud[0].config.as_ref().unwrap();
        format!("{steps}; {} {:?}", running.listeners[0].proxy_protocol, running.source_ranges)
    }
    fn store(it: &mut Example, hold: &str) {
        it.mark().hold = Some(hold.into());
        it.service["spec"]["loadBalancerSourceRanges"] = ["10.0.0.0/8"].into();
    }
    let mut base = Example::serving();
    base.lose_status();
    base.balancer().owner = Owner::Nobody;
    base.annotate("proxy-protocol", "TRUE");
    check(&base, proxied, &[
        ("a take-over", |_| {}, "mark TakeOver, UpToDate; false []"),
        ("an import", |it| { it.balancer().name = "theirs".into(); it.annotate("adopt-id", "lb-1"); it.policy.trusted_namespaces = vec!["shop".into()] }, "mark Adopt, UpToDate; false []"),
        ("beside a bad setting that is then corrected", |it| { it.annotate("max-nodes", "many"); it.settle(); it.annotate("max-nodes", "2") }, "UpToDate; false []"),
    ]);
    base.settle();
    check(&base, proxied, &[
        ("another setting is edited", |it| it.annotate("max-nodes", "1"), "Follow, UpToDate; false []"),
        ("its mark is removed", |it| it.balancer().owner = Owner::Nobody, "mark RestoreMark, UpToDate; false []"),
        ("it is spelt anew", |it| it.annotate("proxy-protocol", "true"), "mark Refresh, Follow, UpToDate; true []"),
        ("it is turned off", |it| it.annotate("proxy-protocol", "false"), "mark Refresh, UpToDate; false []"),
        ("a stored hold on both", |it| store(it, "22246f4e-pr"), "mark Refresh, Follow, UpToDate; false [10.0.0.0/8]"),
        ("a stored hold on the ranges", |it| store(it, "3812b267-r"), "mark Refresh, Follow, UpToDate; true [10.0.0.0/8]"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_released_node_port_is_closed_first() {
    let mut base = Example::serving();
    base.release_node_port();
    check(&base, round, &[
        ("by the update", |_| {}, "Follow, UpToDate"),
        ("while the cloud is busy", Example::make_busy, "Follow, Updating"),
        ("before the mark is changed", |it| it.mark().hold = Some("0-p".into()), "Follow, mark Refresh, UpToDate"),
        ("paused", |it| it.annotate("paused", "true"), "Park, Paused"),
        ("slowed", |it| it.slowed = true, "Park, Slowed"),
        ("the update failed", |it| it.hints.failure = Some(Failure::Other), "Park, Follow, UpToDate"),
        ("the parking failed", |it| it.hints.failure = Some(Failure::Parking), "Follow, UpToDate"),
        ("paused, with no mark", |it| { it.annotate("paused", "true"); it.balancer().owner = Owner::Nobody }, "Park, Paused"),
        ("by the delete", Example::delete, "delete lb-1 Unwanted, finalize"),
        ("the delete failed", |it| { it.delete(); it.hints.failure = Some(Failure::Delete) }, "Park, delete lb-1 Unwanted, finalize"),
        ("the deletion is held", |it| { it.delete(); it.annotate("paused", "true") }, "Park, DeletionHeld"),
        ("retained while the cloud is busy", |it| { it.delete(); it.annotate("deletion-policy", "Retain"); it.make_busy() }, "Park, Deleting"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_stopped_balancer_is_started_whatever_is_blocked() {
    fn restart(example: &mut Example) -> String {
        let steps = round(example);
        let running = example.cloud[0].config.iter().flat_map(|it| &it.listeners);
        let ports: Vec<_> = running.filter_map(|it| Some(it.backends.first()?.port)).collect();
        format!("{steps} {ports:?}")
    }
    let mut base = Example::serving();
    base.cloud[0].process = Process::Stopped;
    base.hints.check_running = true;
    check(&base, restart, &[
        ("nothing is", |_| {}, "RepairDrift, UpToDate [30080]"),
        ("a change is paused", |it| { it.annotate("paused", "true"); it.nodes.push(node(3)) }, "Restart, Paused [30080]"),
        ("a change has failed", |it| { it.hints.failure = Some(Failure::Other); it.nodes.push(node(3)) }, "Restart, Follow, UpToDate [30080]"),
        ("its deletion is held", |it| { it.delete(); it.annotate("paused", "true") }, "Restart, DeletionHeld [30080]"),
        ("its port is released", |it| { it.annotate("paused", "true"); it.release_node_port() }, "Restart, Paused []"),
    ]);
}

#[test]
#[rustfmt::skip]
fn when_a_balancer_is_deleted() {
    fn neighbour(it: &mut Example, key: &str) {
        it.delete();
        it.others.push(json!({"metadata": {"namespace": "shop", "name": "new", "annotations": {key: "lb-1"}}}));
    }
    fn fail_at_start(it: &mut Example) {
        it.status.addresses.clear();
        it.balancer().addresses.clear();
        it.balancer().state = State::Failed("error".into());
    }
    check(&Example::serving(), round, &[
        ("its Service is deleted", Example::delete, "delete lb-1 Unwanted, finalize"),
        ("with a bad setting", |it| { it.delete(); it.annotate("max-nodes", "many") }, "delete lb-1 Unwanted, finalize"),
        ("within the grace", |it| { it.delete(); it.hints.in_grace = true }, "Park, grace"),
        ("within it, with its port released", |it| { it.delete(); it.release_node_port(); it.hints.in_grace = true }, "Park, grace"),
        ("within it, and named", |it| { neighbour(it, "mooring.dev/adopt-id"); it.hints.in_grace = true }, "Park, grace"),
        ("within it, with no address", |it| { fail_at_start(it); it.delete(); it.hints.in_grace = true }, "delete lb-1 Unwanted, finalize"),
        ("within it, where addresses are reserved", |it| { it.delete(); it.hints.in_grace = true; it.policy.capabilities = provider("local") }, "delete lb-1 Unwanted, finalize"),
        ("within it, under Retain", |it| { it.delete(); it.annotate("deletion-policy", "Retain"); it.hints.in_grace = true }, "Park, mark Retain, finalize"),
        ("the one that names it is deleted too", |it| { neighbour(it, "mooring.dev/adopt-id"); it.others[0]["metadata"]["deletionTimestamp"] = json!(Timestamp::UNIX_EPOCH) }, "delete lb-1 Unwanted, finalize"),
        ("under Retain", |it| { it.delete(); it.annotate("deletion-policy", "Retain") }, "Park, mark Retain, finalize"),
        ("a neighbour names it", |it| neighbour(it, "mooring.dev/adopt-id"), "Park, mark Retain, finalize"),
        ("under a misspelt key", |it| neighbour(it, "mooring.dev/adoptID"), "Park, mark Retain, finalize"),
        ("before its ID is on record", |it| { neighbour(it, "mooring.dev/adopt-id"); it.lose_status() }, "Park, mark Retain, finalize"),
        ("once retained", |it| { it.delete(); it.mark().retained = true }, "finalize"),
        ("under a mistyped policy", |it| { it.delete(); it.annotate("deletion-policy", "Retian") }, "DeletionHeld"),
        ("owned elsewhere", |it| { it.delete(); it.balancer().owner = mark("heir", "web") }, "finalize"),
        ("not yet inherited", |it| { it.delete(); it.balancer().owner = mark("former", "web") }, "finalize"),
        ("only its mirror is deleted", Example::delete_object, "finalize"),
        ("a mirror comes before its Service", |it| { it.service = Value::Null; it.lose_status() }, "WaitingForService"),
        ("a duplicate", Example::add_duplicate, "delete lb-2 Duplicate, UpToDate"),
        ("a duplicate that was published", |it| { it.add_duplicate(); it.status.progress.replaced.push("lb-2".into()) }, "UpToDate"),
        ("both duplicates go with the object", |it| { it.add_duplicate(); it.delete() }, "delete lb-1 Unwanted, delete lb-2 Unwanted, finalize"),
        ("it fails before it has an address", fail_at_start, "delete lb-1 FailedStart, create, UpToDate"),
        ("for the fourth time", |it| { fail_at_start(it); it.status.progress.failed_starts = 3 }, "CloudFailed"),
        ("it fails later", |it| it.balancer().state = State::Failed("error".into()), "CloudFailed"),
    ]);
}

#[test]
fn a_retained_balancer_that_was_just_pruned_is_not_recorded() {
    let mut example = Example::serving();
    example.lose_status();
    example.mark().retained = true;
    let mut planner = example.planner();
    planner.learn(example.answer(&Read::AnyList));
    example.cloud.clear();
    let first = example.advance(&mut planner);
    assert!(matches!(first, Ok(Write::Create { .. })), "{first:?}");
}

#[test]
#[rustfmt::skip]
fn only_what_is_needed_is_read() {
    fn reads(example: &mut Example) -> String {
        let (mut planner, mut reads) = (example.planner(), Vec::new());
        while let Step::Read(read) = planner.next() {
            reads.push(format!("{read:?}").chars().take_while(char::is_ascii_alphabetic).collect::<String>());
            planner.learn(example.answer(&read));
        }
        reads.join(", ")
    }
    check(&Example::serving(), reads, &[
        ("at rest", |_| {}, "AnyList"),
        ("a drift check", |it| it.hints.check_drift = true, "AnyList, Inspect"),
        ("an update", |it| it.nodes.push(node(3)), "AnyList, Schedule, FreshEntry"),
        ("an update that must wait", |it| { it.nodes.push(node(3)); it.slowed = true }, "AnyList, Schedule"),
        ("an update after a lost reply", |it| it.status.progress.applied = None, "AnyList, Schedule, Inspect"),
        ("a delete", Example::delete, "AnyList, Schedule, FreshEntry"),
        ("a first create", |it| *it = Example::new(), "AnyList, Schedule, FreshList, Account, ListBegunNow"),
        ("a loss", |it| { it.cloud.clear(); it.hints.searched = true }, "AnyList, FreshList, Confirm, Account, ListBegunNow, Confirm, Schedule"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_list_that_may_lack_entries() {
    fn miss_ranges(it: &mut Example) {
        it.service["spec"]["loadBalancerSourceRanges"] = ["10.0.0.0/8"].into();
        it.settle();
        it.cloud[0].config.as_mut().unwrap().source_ranges.clear();
    }
    let mut example = Example::serving();
    example.incomplete = Some(Error::NeedsUser { reason: Reason::WaitingForHost, message: String::new() });
    check(&example, round, &[
        ("it has the balancer", |_| {}, "UpToDate"),
        ("a node joins", |it| it.nodes.push(node(3)), "Follow, UpToDate"),
        ("it runs something else", |it| it.cloud[0].config.as_mut().unwrap().listeners.clear(), "Follow, UpToDate"),
        ("a paused one has missed its ranges", |it| { miss_ranges(it); it.annotate("paused", "true") }, "Park, UpToDate"),
        ("a held deletion has missed its ranges", |it| { miss_ranges(it); it.annotate("paused", "true"); it.delete() }, "Park, DeletionHeld"),
        ("a deleted one has missed its node port", |it| { it.cloud[0].config.as_mut().unwrap().listeners[0].backends[0].port = 31_000; it.annotate("paused", "true"); it.delete() }, "Park, DeletionHeld"),
        ("only the mirror is deleted", |it| it.delete_object(), "WaitingForHost"),
        ("it lacks the balancer", |it| { it.cloud.clear(); it.hints.searched = true }, "WaitingForHost"),
        ("it shows another owner", |it| it.balancer().owner = mark("ours", "api"), "WaitingForHost"),
        ("a new object", |it| { it.cloud.clear(); it.lose_status() }, "WaitingForHost"),
        ("an object with no status", |it| it.lose_status(), "WaitingForHost"),
        ("a deleted object", |it| { it.cloud.clear(); it.lose_status(); it.delete() }, "WaitingForHost"),
        ("a delete was accepted", |it| { it.cloud.clear(); it.delete(); it.status.progress.deleting.push("lb-1".into()) }, "WaitingForHost"),
    ]);
}
