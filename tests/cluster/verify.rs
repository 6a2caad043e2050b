//! `mooring verify` as a user runs it. What it finds is tested beside each provider's examiner.

use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use http::Method;
use mooring_e2e::cases;
use mooring_e2e::clouddk::{self, Cloud, SshKey};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::{self, Output, Process, Signal};
use mooring_e2e::serverscom::{
    Config, Fault, HostType, OldCcmPort, Server, Simulator, TOKEN, When,
};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use crate::MOORING;

const NODE: &str = "10.9.8.7";

/// An account with a server and a balancer of its own.
struct Account {
    cloud: Server,
    mooring: Mooring,
    before: Vec<Value>,
}

impl Account {
    fn new() -> Self {
        let moment = Duration::from_millis(50);
        let cloud = Simulator::new(Config {
            provisioning_time: moment,
            updating_time: moment,
            deleting_time: moment,
            // Polls are spaced by the limit.
            rate_limit: 100_000,
            ..Config::default()
        })
        .serve();
        cloud.add_host(HostType::Dedicated, "private-host", NODE);
        cloud.insert_old_ccm_balancer("private-shop", &[OldCcmPort::tcp(80, 30080)], &[NODE]);
        Self {
            mooring: Mooring::new(MOORING).serverscom(&cloud),
            before: cloud.balancers(),
            cloud,
        }
    }

    #[track_caller]
    fn assert_as_before(&self) {
        assert_eq!(self.cloud.balancers(), self.before);
    }

    /// Starts a trial, and returns once it waits for its balancer.
    async fn begin_trial(&self) -> Process {
        self.cloud.hold_new_balancers();
        let mut command = self.mooring.command(&["verify", "--yes"]);
        let process = Process::spawn(&mut command, &self.mooring.log_file());
        says(&process, "Waiting for it to become active").await;
        process
    }

    async fn kill_a_trial(&self) {
        self.begin_trial().await.kill();
        self.cloud.release_balancers();
        self.cloud.take_requests();
    }

    async fn at_a_terminal(&self, answer: &str) -> Output {
        let inner = self.mooring.command(&["verify"]);
        let words = std::iter::once(inner.get_program()).chain(inner.get_args());
        let line: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
        let mut script = Command::new("script");
        script.env_clear().envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        script.args([
            "--quiet",
            "--return",
            "--command",
            &line.join(" "),
            "/dev/null",
        ]);
        process::run(script, answer.as_bytes()).await
    }
}

async fn says(process: &Process, text: &str) {
    eventually(text, async || {
        ensure!(process.logs().contains(text), process.logs());
        Ok(())
    })
    .await;
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[tokio::test]
async fn by_itself_it_only_reads_even_if_yes_is_piped_in() {
    let account = Account::new();
    let text = account
        .mooring
        .run_with_input(&["verify"], b"yes\n")
        .await
        .success();
    assert_has(
        &text,
        &[
            "confirmed   credentials",
            "of 100000 are left",
            "not tested  create",
            "If it is wrong: No Service gets an address.",
            "Needed, and not tested: create, listed,",
            "which is billed: --yes creates one",
        ],
    );
    assert_eq!(account.cloud.writes().len(), 0);
}

#[tokio::test]
async fn a_trial_shows_progress_and_writes_to_one_balancer_which_it_deletes() {
    let account = Account::new();
    account
        .cloud
        .configure(|it| it.unknowns.refuse_empty_upstreams = true);
    let output = account.mooring.run(&["verify", "--yes"]).await;
    assert_has(
        &output.stderr,
        &[
            "Creating the balancer mooring-verify-",
            "Changing its port",
            "Deleting",
        ],
    );
    assert_has(
        &output.success(),
        &[
            "confirmed   delete",
            "refuted     empty-pool",
            "so it needs one node",
            "Nothing that Mooring needs was refuted.",
        ],
    );
    let writes = account.cloud.writes();
    let own = format!("/load_balancers/l4/{}", writes[0].created.as_ref().unwrap());
    assert!(writes[1..].iter().all(|write| write.path == own));
    account.assert_as_before();
}

#[tokio::test]
async fn the_json_has_no_credential_name_or_address_even_from_errors() {
    let account = Account::new();
    account
        .cloud
        .configure(|it| it.unknowns.refuse_foreign_upstreams = true);
    account.cloud.inject(When::delete(), Fault::Status(403));
    let output = account
        .mooring
        .run(&["verify", "--yes", "-o", "json"])
        .await;
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(
        [
            &report["trial"],
            &report["complete"],
            &report["leftBehind"],
            &report["requests"]["DELETE 403"]
        ],
        [&json!(true), &json!(false), &json!(1), &json!(1)]
    );
    let entries = report["assumptions"].as_array().unwrap();
    let delete = entries.iter().find(|it| it["id"] == "delete").unwrap();
    assert_eq!(delete["verdict"], "refuted");
    let mut secrets = [
        TOKEN,
        NODE,
        "private-",
        "mooring-verify-",
        "198.18.",
        "127.0.0.1",
        "AMS1",
    ]
    .map(String::from)
    .to_vec();
    let objects = [account.cloud.balancers(), account.cloud.servers()].concat();
    secrets.extend(
        objects
            .iter()
            .map(|it| it["id"].as_str().unwrap().to_owned()),
    );
    for secret in secrets {
        assert!(
            !output.stdout.contains(&secret),
            "{secret} in {}",
            output.stdout
        );
    }
    assert_has(
        &output.stderr,
        &[
            "403 Forbidden",
            "may still exist: mooring verify --clean-up",
        ],
    );
    assert_eq!(output.code, Some(1));
}

#[tokio::test]
async fn a_refused_token_is_an_error_with_its_cause() {
    let account = Account::new();
    let output = account
        .mooring
        .env("SERVERSCOM_TOKEN", "wrong")
        .run(&["verify", "--yes"])
        .await;
    assert_has(
        &output.stdout,
        &["REFUTED     credentials", "401 Unauthorized"],
    );
    assert!(!output.stdout.contains("not tested"), "{output:?}");
    assert_eq!((output.code, account.cloud.requests().len()), (Some(1), 1));
}

#[tokio::test]
async fn something_needed_that_is_refuted_exits_with_2() {
    let output = Account::new()
        .mooring
        .run(&["verify", "--location=SIN1"])
        .await;
    assert_has(
        &output.stdout,
        &["Needed by Mooring, and refuted: location.", "AMS1, DFW1"],
    );
    assert_eq!(output.code, Some(2));
}

#[tokio::test]
async fn at_a_terminal_it_says_that_it_is_billed_and_takes_only_yes() {
    let account = Account::new();
    for answer in ["", "\n", "y\n", "no\n"] {
        assert_has(
            &account.at_a_terminal(answer).await.success(),
            &["It is billed", "Type yes"],
        );
    }
    assert_eq!(account.cloud.writes().len(), 0);
}

#[tokio::test]
async fn at_a_terminal_yes_starts_the_trial() {
    let account = Account::new();
    assert_has(
        &account.at_a_terminal("yes\n").await.success(),
        &["confirmed   delete"],
    );
    account.assert_as_before();
}

cases!(a_signal_ends_the_trial_and_its_balancer: interrupt(Signal::INT), terminate(Signal::TERM), hang_up(Signal::HUP));

async fn a_signal_ends_the_trial_and_its_balancer(signal: Signal) {
    let account = Account::new();
    let mut process = account.begin_trial().await;
    process.signal(signal);
    says(&process, "Waiting for it to disappear").await;
    account.cloud.release_balancers();
    assert_eq!(process.wait().await.code(), Some(1));
    assert_has(
        &process.logs(),
        &["error: interrupted", "confirmed   delete"],
    );
    account.assert_as_before();
}

#[tokio::test]
async fn an_interrupt_while_the_order_is_unanswered_leaves_nothing() {
    let account = Account::new();
    account.cloud.inject(When::create(), Fault::HangAfterActing);
    let mut command = account.mooring.command(&["verify", "--yes"]);
    let mut process = Process::spawn(&mut command, &account.mooring.log_file());
    eventually("the order", async || {
        ensure!(!account.cloud.writes().is_empty());
        Ok(())
    })
    .await;
    process.signal(Signal::INT);
    assert_eq!(process.wait().await.code(), Some(1));
    account.assert_as_before();
}

#[tokio::test]
async fn a_second_interrupt_ends_at_once_and_names_what_is_left() {
    let account = Account::new();
    let mut process = account.begin_trial().await;
    process.signal(Signal::INT);
    says(&process, "Waiting for it to disappear").await;
    process.signal(Signal::INT);
    assert_eq!(process.wait().await.code(), Some(1));
    let name = &account.cloud.balancers()[1]["name"];
    assert_has(
        &process.logs(),
        &[&format!("{} may still exist", name.as_str().unwrap())],
    );
}

#[tokio::test]
async fn a_later_run_that_only_reads_names_what_a_killed_one_left() {
    let account = Account::new();
    account.kill_a_trial().await;
    let output = account.mooring.run(&["verify"]).await;
    assert_has(&output.stderr, &["may still exist"]);
    assert_eq!((output.code, account.cloud.writes().len()), (Some(1), 0));
}

#[tokio::test]
async fn a_later_trial_first_deletes_what_a_killed_one_left() {
    let account = Account::new();
    account.kill_a_trial().await;
    account.mooring.run(&["verify", "--yes"]).await.success();
    assert_eq!(account.cloud.writes()[0].method, Method::DELETE);
    account.assert_as_before();
}

#[tokio::test]
async fn clean_up_deletes_what_was_left_and_nothing_that_only_looks_like_it() {
    let mut account = Account::new();
    let add = |name| {
        account
            .cloud
            .insert_old_ccm_balancer(name, &[OldCcmPort::tcp(80, 30080)], &[NODE])
    };
    add("mooring-verify-mine");
    let mark = json!({"mooring.dev/cluster": "real", "mooring.dev/namespace": "verify", "mooring.dev/name": "web"});
    account
        .cloud
        .edit_balancer(&add("mooring-verify-0123456789ab"), |it| {
            it["labels"] = mark
        });
    account.before = account.cloud.balancers();
    account.kill_a_trial().await;
    let text = account
        .mooring
        .run(&["verify", "--clean-up", "--yes"])
        .await
        .success();
    assert_eq!(text, "The account has no throwaway balancer.\n");
    assert_eq!(account.cloud.writes().len(), 1);
    account.assert_as_before();
}

#[tokio::test]
async fn clean_up_takes_one_list_and_fails_for_nothing_else() {
    let account = Account::new();
    let arguments = ["verify", "--clean-up", "--location=SIN1"];
    account.mooring.run(&arguments).await.success();
    assert_eq!(account.cloud.requests().len(), 1);
}

#[tokio::test]
async fn clouddk_is_read_with_no_secret_in_the_json() {
    let (cloud, key) = (Cloud::start(), SshKey::ed25519().await);
    let id = cloud.add_server("private-host", [192, 0, 2, 77]);
    let mooring = cloud.connect(Mooring::new(MOORING), &key);
    let json = mooring.run(&["verify", "-o", "json"]).await.success();
    assert_has(
        &json,
        &["1 listed", "the location of all the account's servers"],
    );
    for secret in [clouddk::API_KEY, "private-host", "192.0.2.77", &id] {
        assert!(!json.contains(secret), "{secret} in {json}");
    }
}

#[tokio::test]
async fn the_local_provider_passes_a_trial_with_real_haproxy() {
    let mooring = Mooring::new(MOORING).local();
    let text = mooring.run(&["verify", "--yes"]).await.success();
    assert_has(&text, &["7 confirmed, 0 refuted, 0 not tested."]);
    let balancers = std::fs::read_dir(mooring.state_dir().join("balancers")).unwrap();
    assert_eq!(balancers.count(), 0);
}
