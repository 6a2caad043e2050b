//! Lists and watches that fill the cache.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectMeta},
    core::DynamicResourceScope,
    runtime::watcher::{self, Event, watcher},
};
use serde::{Deserialize, Deserializer};
use tokio::time::{Instant, sleep};

use super::{Cache, Cached};
use crate::{
    api::objects::{Key, Object},
    providers,
    runtime::{causes, health::Health, queue::backoff},
};

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 50;
/// Bounds the memory that a list takes: a Node can be 20 kB.
const PAGE_SIZE: u32 = 250;
const REPLY_DEADLINE: Duration = Duration::from_secs(70);
const VERSION_PERIOD: Duration = Duration::from_secs(30);
/// A watch that ends after lasting this long is restarted with no back-off.
const STEADY: Duration = Duration::from_secs(60);
/// Caps the wait between failed lists at about 20 s.
const MOST_DOUBLINGS: u32 = 4;

/// Keeps the cache current, and yields each time a list is complete. It retries for ever.
pub fn follow<'a, T: Cached>(
    client: &Client,
    cache: &'a Cache,
    health: &Health,
) -> impl Stream<Item = ()> + use<'a, T> {
    health.watch_alive(T::KIND.plural());
    let (client, health) = (client.clone(), health.clone());
    let runs = stream::unfold(None, move |last: Option<(Instant, u32)>| {
        let (client, health) = (client.clone(), health.clone());
        async move {
            let failures = match last {
                Some((began, failures)) if began.elapsed() < STEADY => {
                    sleep(backoff(failures)).await;
                    MOST_DOUBLINGS.min(failures + 1)
                }
                _ => 0,
            };
            Some((
                watch_until_reset::<T>(client, health),
                Some((Instant::now(), failures)),
            ))
        }
    });
    let events = runs.flatten();
    let mut progress = Progress::default();
    events.filter_map(move |event| {
        let complete = match event {
            Ok(event) => store(cache, &mut progress, event),
            Err(error) => {
                tracing::warn!("watching {}: {}", T::KIND.plural(), causes(&error));
                false
            }
        };
        std::future::ready(complete.then_some(()))
    })
}

/// Lists and then watches, until an error or until resource versions go back. After a restore of
/// etcd, a resumed watch would stay silent up to its old version, with no error.
fn watch_until_reset<T: Object>(
    client: Client,
    health: Health,
) -> impl Stream<Item = watcher::Result<Event<Watched<T>>>> {
    let highest = Arc::new(AtomicU64::new(0));
    let restored = until_versions_go_back::<T>(client.clone(), highest.clone());
    let events = Box::pin(events::<T>(reporting(client, health, T::KIND.plural())));
    let until_error = stream::unfold(Some(events), |events| async {
        let mut events = events?;
        let event = events.next().await?;
        let rest = event.is_ok().then_some(events);
        Some((event, rest))
    });
    until_error.take_until(restored).inspect_ok(move |event| {
        highest.fetch_max(version_of(event), Relaxed);
    })
}

async fn until_versions_go_back<T: Object>(client: Client, highest: Arc<AtomicU64>) {
    let (api, one) = (
        Api::<Watched<T>>::all(client),
        ListParams::default().limit(1),
    );
    loop {
        sleep(VERSION_PERIOD).await;
        let known = highest.load(Relaxed);
        let list = tokio::time::timeout(VERSION_PERIOD, api.list(&one))
            .await
            .ok()
            .and_then(Result::ok);
        match list.and_then(|it| it.metadata.resource_version?.parse().ok()) {
            Some(now) if now < known => {
                return tracing::warn!(
                    "the version of {} went back from {known} to {now}, as after a restore of etcd: listing them again",
                    T::KIND.plural()
                );
            }
            now => highest.fetch_max(now.unwrap_or(0), Relaxed),
        };
    }
}

/// Lists the objects once, for a subcommand.
pub async fn list<T: Object>(client: &Client) -> anyhow::Result<Vec<T>> {
    let mut events = pin!(events::<T>(reporting(
        client.clone(),
        Health::default(),
        T::KIND.plural()
    )));
    let mut objects = Vec::new();
    let failed = |error| anyhow::anyhow!("cannot list {}: {}", T::KIND.plural(), causes(&error));
    loop {
        match events.try_next().await.map_err(failed)? {
            Some(Event::InitApply(watched)) => objects.push(watched.object),
            Some(Event::InitDone) | None => return Ok(objects),
            Some(_) => {}
        }
    }
}

/// Fills an empty cache from one list.
pub async fn load<T: Cached>(client: &Client, cache: &Cache) -> anyhow::Result<()> {
    (list::<T>(client).await?.into_iter()).for_each(|object| cache.replace(object));
    Ok(())
}

fn events<T: Object>(client: Client) -> impl Stream<Item = watcher::Result<Event<Watched<T>>>> {
    watcher(
        Api::all(client),
        watcher::Config::default()
            .timeout(WATCH_SECONDS)
            .page_size(PAGE_SIZE),
    )
}

/// What has been delivered since the last list began.
#[derive(Default)]
struct Progress {
    /// The keys of a list that is not complete yet.
    listed: BTreeSet<Key>,
    newest_version: u64,
}

/// Returns whether the event completes a list.
fn store<T: Cached>(cache: &Cache, progress: &mut Progress, event: Event<Watched<T>>) -> bool {
    progress.newest_version = progress.newest_version.max(version_of(&event));
    let is_mid_list = matches!(event, Event::Init | Event::InitApply(_));
    let completes_list = matches!(event, Event::InitDone);
    match event {
        Event::Apply(watched) => cache.apply(watched.object),
        Event::Delete(watched) => cache.remove::<T>(&watched.object.meta().key()),
        Event::Init => *progress = Progress::default(),
        Event::InitApply(watched) => {
            progress.listed.insert(watched.object.meta().key());
            cache.replace(watched.object);
        }
        Event::InitDone => cache.retain::<T>(&std::mem::take(&mut progress.listed)),
    }
    // A list comes in the order of names, so its versions count only once it is complete.
    let watched = if is_mid_list {
        0
    } else {
        progress.newest_version
    };
    cache.set_watched(T::KIND, watched);
    completes_list
}

fn version_of<T: Object>(event: &Event<Watched<T>>) -> u64 {
    match event {
        Event::Apply(it) | Event::InitApply(it) | Event::Delete(it) => {
            it.object.meta().version().unwrap_or(0)
        }
        Event::Init | Event::InitDone => 0,
    }
}

/// Wraps a client so that replies have a deadline, and count as signs of life for `/healthz`.
/// kube's watcher hides bookmarks and reconnections, so above it a quiet watch and a stuck one look
/// the same.
fn reporting(client: Client, health: Health, kind: &'static str) -> Client {
    let send = move |request| {
        let (client, health) = (client.clone(), health.clone());
        async move {
            let reply = tokio::time::timeout(REPLY_DEADLINE, client.send(request)).await??;
            let accepted = reply.status().is_success();
            Ok::<_, tower::BoxError>(reply.map(|body| {
                let mut frames = BodyStream::new(body);
                let mut silence = Box::pin(tokio::time::sleep(REPLY_DEADLINE));
                StreamBody::new(stream::poll_fn(move |cx| {
                    match frames.poll_next_unpin(cx) {
                        Poll::Ready(frame) => {
                            if accepted && !matches!(frame, Some(Err(_))) {
                                health.watch_alive(kind);
                            }
                            silence
                                .as_mut()
                                .reset(tokio::time::Instant::now() + REPLY_DEADLINE);
                            Poll::Ready(frame)
                        }
                        Poll::Pending => silence.as_mut().poll(cx).map(|()| None),
                    }
                }))
            }))
        }
    };
    Client::new(tower::service_fn(send), "default")
}

/// Adapts one of our reduced object types to kube's watcher.
#[derive(Clone, Debug)]
struct Watched<T> {
    metadata: ObjectMeta,
    object: T,
}

impl<'de, T: Object> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = T::deserialize(deserializer)?;
        object.trim(providers::annotations());
        let resource_version = Some(object.meta().resource_version.clone());
        Ok(Self {
            metadata: ObjectMeta {
                resource_version,
                ..ObjectMeta::default()
            },
            object,
        })
    }
}

impl<T: Object> Resource for Watched<T> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::KIND.to_string().into()
    }

    fn group((): &()) -> Cow<'_, str> {
        T::KIND
            .api_version()
            .rsplit_once('/')
            .map_or("", |(group, _)| group)
            .into()
    }

    fn version((): &()) -> Cow<'_, str> {
        T::KIND
            .api_version()
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        T::KIND.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests;
