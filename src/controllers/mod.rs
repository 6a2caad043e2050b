//! The controllers. Each one observes, asks `plan` for a decision, and acts on it.

pub mod balancer;
pub mod census;
pub mod cloud;
pub mod cluster;
mod lifecycle;
mod node;
mod route;
mod service;
mod sweeps;

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use ipnet::IpNet;

use self::{
    cloud::Cloud,
    cluster::{ApiServer, Cache, Cluster, Triggers},
};
use crate::{
    api::objects::Key,
    model::Claims,
    plan::{claims, world::Policy},
    providers::{Leader, Provider},
    runtime::{clock::Clock, fence::Fence, queue::Queue},
};

/// Which controllers run. `service` includes the balancer controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Controllers {
    pub node: bool,
    pub node_lifecycle: bool,
    pub service: bool,
    pub route: bool,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub controllers: Controllers,
    pub cluster_cidrs: Vec<IpNet>,
    pub route_period: Duration,
    pub address_period: Duration,
    pub monitor_period: Duration,
    pub max_node_deletions: usize,
}

/// What all controllers share.
pub struct Context {
    pub policy: Policy,
    pub cluster: Cluster,
    pub cloud: Cloud,
    pub clock: Clock,
}

impl Leader for Context {
    fn cluster(&self) -> &str {
        &self.policy.cluster
    }

    fn claims(&self) -> Claims {
        claims::of(&self.policy, &self.cluster.cache.world())
    }

    fn recheck(&self) {
        self.cloud.recheck.notify_one();
    }
}

pub struct Manager {
    pub context: Arc<Context>,
    services: Queue<Key>,
    balancers: Queue<Key>,
    nodes: Queue<Key>,
    lifecycle: Queue<Key>,
    routes: Queue<&'static str>,
}

impl Manager {
    pub fn new(
        policy: Policy,
        server: Arc<dyn ApiServer>,
        provider: Provider,
        fence: Fence,
        clock: Clock,
    ) -> Self {
        let [services, balancers, nodes, lifecycle] =
            ["service", "balancer", "node", "node-lifecycle"].map(Queue::new);
        let routes = Queue::new("route");
        let triggers = Triggers {
            services: services.trigger(),
            balancers: balancers.trigger(),
            nodes: nodes.trigger(),
            lifecycle: lifecycle.trigger(),
            routes: routes.trigger(),
        };
        let cluster = Cluster::new(
            server,
            Cache::new(policy.clone(), triggers),
            fence.clone(),
            clock,
        );
        let context = Arc::new(Context {
            policy,
            cluster,
            cloud: Cloud::new(provider, fence),
            clock,
        });
        Self {
            context,
            services,
            balancers,
            nodes,
            lifecycle,
            routes,
        }
    }

    /// Call it once the cache holds the whole cluster. It never ends and spawns nothing, so
    /// dropping it stops all work; every step is safe to abandon.
    pub async fn run(self, options: &Options) {
        let Self {
            context,
            services,
            balancers,
            nodes,
            lifecycle,
            routes,
        } = self;
        (context.cloud.provider.balancers).follow(context.clone());
        let context = &*context;
        context.cluster.cache.publish_members();
        let balancer = balancer::Controller::new(context);
        let service = service::Controller::new(context);
        let node = node::Controller::new(context);
        let monitor = lifecycle::Controller::new(context, options);
        let mut tasks: Vec<LocalBoxFuture<'_, ()>> = vec![std::future::pending().boxed_local()];
        let runs = options.controllers;
        let mut start = |on: bool, task| tasks.extend(on.then_some(task));
        start(
            runs.service,
            services.run(|key| service.reconcile(key)).boxed_local(),
        );
        start(
            runs.service,
            balancers.run(|key| balancer.reconcile(key)).boxed_local(),
        );
        start(
            runs.service,
            sweeps::batch_node_changes(context).boxed_local(),
        );
        start(
            runs.service,
            sweeps::check_drift(context, &balancer).boxed_local(),
        );
        start(
            runs.service,
            sweeps::list_balancers(context, &balancer).boxed_local(),
        );
        start(
            runs.service,
            sweeps::recheck(context, &balancer).boxed_local(),
        );
        start(
            runs.service && !context.cloud.is_metered(),
            sweeps::count_draining_connections(context, &balancer).boxed_local(),
        );
        start(
            runs.node,
            nodes.run(|key| node.reconcile(key)).boxed_local(),
        );
        start(
            runs.node,
            sweeps::refresh_addresses(context, options.address_period).boxed_local(),
        );
        start(
            runs.node_lifecycle,
            lifecycle.run(|key| monitor.reconcile(key)).boxed_local(),
        );
        start(
            runs.route,
            route::run(context, options, routes).boxed_local(),
        );
        join_all(tasks).await;
    }
}
