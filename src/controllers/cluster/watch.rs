//! Lists and watches that fill the cache.

use std::{borrow::Cow, collections::BTreeSet, pin::pin, task::Poll, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use kube::{
    Api, Client, Resource,
    api::ObjectMeta,
    core::DynamicResourceScope,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use serde::{Deserialize, Deserializer};

use super::{Cache, Cached};
use crate::{
    api::objects::Object,
    providers,
    runtime::{causes, health::Health},
};

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 50;
/// Bounds the memory that a list takes: a Node can be 20 kB.
const PAGE_SIZE: u32 = 250;
const REPLY_DEADLINE: Duration = Duration::from_secs(70);

/// Keeps the cache current, and yields each time a list is complete. It retries for ever.
pub fn follow<'a, T: Cached>(
    client: &Client,
    cache: &'a Cache,
    health: &Health,
) -> impl Stream<Item = ()> + use<'a, T> {
    health.watch_alive(T::KIND.plural());
    let events =
        events::<T>(reporting(client.clone(), health.clone(), T::KIND.plural())).default_backoff();
    let mut listed = BTreeSet::new();
    events.filter_map(move |event| {
        let complete = match event {
            Ok(event) => store(cache, &mut listed, event),
            Err(error) => {
                tracing::warn!("watching {}: {}", T::KIND.plural(), causes(&error));
                false
            }
        };
        std::future::ready(complete.then_some(()))
    })
}

/// One list, for a command that does not stay.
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

fn store<T: Cached>(
    cache: &Cache,
    listed: &mut BTreeSet<crate::api::objects::Key>,
    event: Event<Watched<T>>,
) -> bool {
    match event {
        Event::Apply(watched) => cache.apply(watched.object),
        Event::Delete(watched) => cache.remove::<T>(&watched.object.meta().key()),
        Event::Init => listed.clear(),
        Event::InitApply(watched) => {
            listed.insert(watched.object.meta().key());
            cache.replace(watched.object);
        }
        Event::InitDone => {
            cache.retain::<T>(&std::mem::take(listed));
            return true;
        }
    }
    false
}

/// A client whose replies have a deadline, and count as signs of life. The watcher hides bookmarks
/// and reconnections, so from outside it a quiet watch and a stuck one look the same.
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

/// One of our slim objects, in the shape that kube's watcher needs.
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
