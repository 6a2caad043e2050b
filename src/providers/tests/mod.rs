//! What holds for every cloud's API, against replies that no simulator would give.

pub mod contract;

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use ::http::{Request, Response};
use async_trait::async_trait;
use bytes::Bytes;
use mooring_e2e::clouddk::SshKey;
use serde_json::json;

use super::{http::Transport, *};

/// Replies by the number of the request, from 1.
struct Script {
    requests: AtomicU32,
    reply: fn(u32) -> Response<Bytes>,
}

#[async_trait]
impl Transport for Script {
    async fn send(&self, _: Request<Bytes>) -> Result<Response<Bytes>> {
        Ok((self.reply)(
            self.requests.fetch_add(1, Ordering::Relaxed) + 1,
        ))
    }
}

async fn clouds(reply: fn(u32) -> Response<Bytes>) -> Vec<(Arc<dyn Balancers>, Arc<Script>)> {
    let key = SshKey::generate(&["-t", "ed25519"]).await.private();
    let variables = [
        ("SERVERSCOM_TOKEN", "token"),
        ("SERVERSCOM_BASE_URL", "http://script.invalid/v1"),
        ("CLOUDDK_API_KEY", "key"),
        ("CLOUDDK_API_ENDPOINT", "http://script.invalid/v1"),
        ("CLOUDDK_SSH_PRIVATE_KEY", &key),
    ];
    let connect = |driver: Driver| {
        let requests = AtomicU32::new(0);
        let script = Arc::new(Script { requests, reply });
        let setup = Setup::with_defaults(&variables, script.clone());
        ((driver.connect)(&setup).unwrap().balancers, script)
    };
    [serverscom::DRIVER, clouddk::DRIVER].map(connect).into()
}

impl Setup {
    pub fn with_defaults(variables: &[(&str, &str)], transport: Arc<dyn Transport>) -> Self {
        let owned = |&(name, value): &(&str, &str)| (name.into(), value.into());
        Self {
            options: Options::parse(&[]),
            environment: variables.iter().map(owned).collect(),
            transport,
            fence: Fence::open(),
        }
    }
}

#[tokio::test]
async fn paging_that_never_ends_is_refused_at_the_stated_limit() {
    let page = |number: u32| {
        let id = number.to_string();
        let entries =
            json!([{"id": id, "name": id, "status": "active", "identifier": id, "hostname": id}]);
        let reply = Response::builder().header("link", "</next>; rel=\"next\"");
        reply.body(entries.to_string().into()).unwrap()
    };
    for (cloud, script) in clouds(page).await {
        let error = cloud.list(Priority::Change).await.err().unwrap();
        assert!(error.to_string().contains("more than 200 pages"), "{error}");
        assert_eq!(script.requests.load(Ordering::Relaxed), 200);
    }
}

#[tokio::test]
async fn after_a_429_nothing_is_sent_until_the_time_that_it_names() {
    let refusal = |_| {
        let reply = Response::builder().status(429).header("retry-after", "90");
        reply.body("{}".into()).unwrap()
    };
    let clouds = clouds(refusal).await;
    tokio::time::pause();
    for (cloud, script) in clouds {
        for (seconds, requests) in [(0, 1), (89, 1), (2, 2)] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            let error = cloud.list(Priority::Urgent).await.err().unwrap();
            assert!(matches!(error, Error::Throttled { .. }), "{error}");
            assert_eq!(script.requests.load(Ordering::Relaxed), requests);
        }
    }
}

#[test]
fn every_alias_names_a_setting_and_no_key_is_declared_twice() {
    for extension in DRIVERS.iter().map(|driver| driver.annotations) {
        for (field, key) in extension.aliases.iter().chain(extension.id_aliases) {
            assert_eq!(annotations().field_of(key), Some(*field), "{key}");
        }
    }
    let mut seen = std::collections::BTreeSet::new();
    assert_eq!(annotations().keys().find(|key| !seen.insert(*key)), None);
}
