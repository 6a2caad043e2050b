//! The assumptions about the hosts that `mooring verify` tests.

use anyhow::{Result, anyhow};
use async_trait::async_trait;

use super::{balancers::Hosts, fleet::Job, view::View};
use crate::{
    model::Order,
    providers::{
        steps::{TimedOut, Tracked},
        verify::{Account, Assumption, Means, Run, Verifier, shared},
    },
};

const CREDENTIALS: Assumption = Assumption {
    claim: "A host takes the SSH key, and gives a root shell.",
    ..shared::CREDENTIALS
};
const EVERY_HOST: Assumption = Assumption {
    id: "every-host",
    claim: "Every host takes the SSH key, and gives a root shell.",
    otherwise: "There is no fail-over to the others, and no freed address is used again.",
    needed: true,
    means: Means::Reading,
};
const HOST_KEYS: Assumption = Assumption {
    id: "host-keys",
    claim: "The host keys are given beforehand.",
    otherwise: "Mooring pins the first key that each host presents.",
    needed: false,
    means: Means::Reading,
};
const ADVERTS: Assumption = Assumption {
    id: "adverts",
    claim: "The hosts hear each other, and agree on one that is active.",
    otherwise: "Several hosts answer for each address, and connections break. Let IP protocol 112 pass between them.",
    needed: true,
    means: Means::Trial,
};
const REACHED: Assumption = Assumption {
    id: "reached",
    claim: "The network brings the pools' addresses to the host that announces them.",
    otherwise: "Balancers are Ready, and no client reaches them.",
    needed: true,
    means: Means::Nothing(
        "only a client can tell: connect to a Service, before and after a fail-over",
    ),
};

pub const ASSUMPTIONS: &[Assumption] = &[
    CREDENTIALS,
    EVERY_HOST,
    HOST_KEYS,
    shared::CREATE,
    shared::MARK,
    shared::CONFIGURATION,
    shared::CHANGE,
    shared::SETTINGS,
    shared::PARKING,
    ADVERTS,
    shared::DELETE,
    REACHED,
];

#[async_trait(?Send)]
impl Verifier for Hosts {
    async fn read(&self, run: &Run, _: &Account, _: &Order) {
        let findings = &run.findings;
        let Ok(view) = findings.attempt(&EVERY_HOST, self.ask(Job::Survey).await) else {
            return;
        };
        let silent: Vec<_> = (view.hosts.iter())
            .filter_map(|it| Some(format!("host {}: {}", it.address, it.read_error.as_ref()?)))
            .collect();
        if !silent.is_empty() {
            let seen = format!("{} of {} did not", silent.len(), view.hosts.len());
            return findings.refute_by(&EVERY_HOST, seen, &anyhow!(silent.join("; ")));
        }
        findings.confirm(&EVERY_HOST, format!("{} listed", view.hosts.len()));
        let given = view.hosts.iter().all(|it| it.has_known_key);
        findings.settle(&HOST_KEYS, given, "HOSTS_KNOWN_HOSTS lacks one");
    }

    async fn experiment(&self, run: &Run, _: &mut Tracked, _: &Order) -> Result<()> {
        let is_whole = |view: &View| view.hosts.iter().all(|it| !it.is_lagging);
        let whole = async || Ok(is_whole(&*self.ask(Job::Survey).await?).then_some(()));
        let waited = run.steps.until("every host to be set up", whole).await;
        run.findings.attempt(&ADVERTS, waited)?;
        // A host that hears no adverts takes a moment to become active, so one reading is not
        // enough.
        let briefly = run.steps.within(super::fleet::ELECTION_TIME * 2);
        let unsettled = async || {
            let view = self.ask(Job::Survey).await?;
            Ok(view.is_unsettled.then(|| view.active().len()))
        };
        match briefly.until("the hosts to disagree", unsettled).await {
            Ok(count) => run.findings.refute(&ADVERTS, format!("{count} are active")),
            Err(error) if error.is::<TimedOut>() => run.findings.confirm(&ADVERTS, ""),
            failure => drop(run.findings.attempt(&ADVERTS, failure)?),
        }
        Ok(())
    }
}
