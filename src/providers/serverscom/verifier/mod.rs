//! Tests this API's own assumptions, for `mooring verify`.

mod experiments;
mod reading;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::{balancers::L4, client::Client};
use crate::{
    model::Order,
    providers::{
        steps::Tracked,
        verify::{Account, Run, Verifier, shared},
    },
};

pub struct Api {
    pub client: Arc<Client>,
    pub l4: Arc<L4>,
}

#[async_trait(?Send)]
impl Verifier for Api {
    async fn read(&self, run: &Run, account: &Account, order: &Order) {
        reading::request_limit(run);
        reading::paging(run, &self.client).await;
        reading::every_server(run, &self.client, account).await;
        reading::managed_nodes(run, &self.client).await;
        reading::location(run, &self.l4, order).await;
        shared::settle_absence(run, "00000000").await;
        reading::every_balancer(run, account).await;
    }

    async fn experiment(&self, run: &Run, it: &mut Tracked, order: &Order) -> Result<()> {
        let client = &self.client;
        let id = &it.balancer.id;
        experiments::Subject {
            run,
            client,
            id,
            order,
        }
        .try_all()
        .await
    }
}
