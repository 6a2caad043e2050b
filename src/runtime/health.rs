//! What the liveness and readiness probes report. The provider's state is left out, since a restart
//! cannot fix its outage.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use super::lock;

const LONGEST_SILENCE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    ready: bool,
    last_heard: BTreeMap<&'static str, Instant>,
}

impl Health {
    /// A watch calls this as it starts, and at each sign of life from the API server.
    pub fn watch_alive(&self, kind: &'static str) {
        lock(&self.0).last_heard.insert(kind, Instant::now());
    }

    pub fn set_ready(&self) {
        lock(&self.0).ready = true;
    }

    pub fn liveness(&self) -> Result<(), String> {
        let state = lock(&self.0);
        let mut silences = state
            .last_heard
            .iter()
            .map(|(kind, at)| (kind, at.elapsed()));
        match silences.find(|(_, silence)| *silence > LONGEST_SILENCE) {
            Some((kind, silence)) => Err(format!(
                "the watch on {kind} has been silent for {} s",
                silence.as_secs()
            )),
            None => Ok(()),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        if !lock(&self.0).ready {
            return Err("starting: the cluster has not been read yet".into());
        }
        self.liveness()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_silent_watch_fails_liveness_until_it_is_heard_again() {
        let health = Health::default();
        health.watch_alive("nodes");
        for _ in 0..3 {
            assert_eq!(health.liveness(), Ok(()));
            health.watch_alive("services");
            advance(Duration::from_secs(120)).await;
        }
        let fault = "the watch on nodes has been silent for 360 s";
        assert_eq!(health.liveness(), Err(fault.into()));
        health.watch_alive("nodes");
        assert_eq!(health.liveness(), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_has_no_watches_and_stays_well() {
        let health = Health::default();
        assert!(health.readiness().is_err());
        health.set_ready();
        advance(Duration::from_secs(3600)).await;
        assert_eq!((health.liveness(), health.readiness()), (Ok(()), Ok(())));
    }
}
