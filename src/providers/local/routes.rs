//! `Routes`, in the kernel's main table.
//!
//! A route's protocol number identifies Mooring, and its metric identifies the cluster. The kernel
//! matches both when it deletes one.

use std::{io, net::IpAddr, time::Duration};

use async_trait::async_trait;
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::{
    RouteHandle, RouteMessageBuilder,
    packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol},
};
use rustix::io::Errno;

use crate::{
    digest,
    model::Route,
    providers::{Error, Result, Routes},
    runtime::fence::Fence,
};

/// Not assigned in the kernel's list or in iproute2's.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(109);
const DEADLINE: Duration = Duration::from_secs(10);

pub struct KernelRoutes {
    pub fence: Fence,
}

impl KernelRoutes {
    fn change(&self, cluster: &str, route: &Route) -> Result<RouteMessage> {
        self.fence.check()?;
        message(cluster, route)
    }
}

#[async_trait]
impl Routes for KernelRoutes {
    async fn list(&self, cluster: &str) -> Result<Vec<Route>> {
        let every_family = RouteMessage::default();
        let ours = |message| async move { Ok(marked_route(cluster, &message)) };
        let dump = |table: RouteHandle| {
            table
                .get(every_family)
                .execute()
                .try_filter_map(ours)
                .try_collect()
        };
        let routes = exchange(dump).await;
        routes.map_err(|error| Error::Unknown(format!("cannot list the kernel's routes: {error}")))
    }

    async fn add(&self, cluster: &str, route: &Route) -> Result<()> {
        let message = self.change(cluster, route)?;
        match exchange(|table| table.add(message).execute()).await {
            Ok(()) => Ok(()),
            Err(error)
                if error.kind() == io::ErrorKind::AlreadyExists
                    && self.list(cluster).await?.contains(route) =>
            {
                Ok(())
            }
            Err(error) => Err(refusal("add", route, &error)),
        }
    }

    async fn remove(&self, cluster: &str, route: &Route) -> Result<()> {
        let message = self.change(cluster, route)?;
        match exchange(|table| table.del(message).execute()).await {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::SRCH) => {
                Err(refusal("remove", route, &error))
            }
            _ => Ok(()),
        }
    }
}

/// Makes one request, on a connection of its own.
async fn exchange<T, F>(request: impl FnOnce(RouteHandle) -> F) -> io::Result<T>
where
    F: Future<Output = std::result::Result<T, rtnetlink::Error>>,
{
    let (connection, handle, _) = rtnetlink::new_connection()?;
    let connection = tokio::spawn(connection);
    let reply = tokio::time::timeout(DEADLINE, request(handle.route())).await;
    connection.abort();
    reply?.map_err(|error| match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    })
}

fn refusal(action: &str, route: &Route, error: &io::Error) -> Error {
    let Route {
        destination,
        gateway,
    } = route;
    let text = |reason: &str| {
        format!("cannot {action} the route to {destination} via {gateway}: {reason}")
    };
    match error.kind() {
        io::ErrorKind::PermissionDenied => Error::Denied(text("it needs root or CAP_NET_ADMIN")),
        io::ErrorKind::NetworkUnreachable | io::ErrorKind::HostUnreachable => {
            Error::Unsent(text("that address is on none of this machine's networks"))
        }
        _ => Error::Unknown(text(&error.to_string())),
    }
}

/// The metric of a cluster's routes. It is at least 2^30, so that any route made by hand to the
/// same destination wins.
fn metric(cluster: &str) -> u32 {
    (digest::number(cluster.as_bytes()) >> 34) as u32 | 1 << 30
}

pub fn message(cluster: &str, route: &Route) -> Result<RouteMessage> {
    let Route {
        destination,
        gateway,
    } = *route;
    let mismatch = || {
        Error::Rejected(format!(
            "{destination} and {gateway} are of different IP families"
        ))
    };
    if destination.addr().is_ipv4() != gateway.is_ipv4() {
        return Err(mismatch());
    }
    let builder = RouteMessageBuilder::<IpAddr>::new()
        .destination_prefix(destination.network(), destination.prefix_len())
        .and_then(|builder| builder.gateway(gateway))
        .map_err(|_| mismatch())?;
    Ok(builder.protocol(PROTOCOL).priority(metric(cluster)).build())
}

pub fn marked_route(cluster: &str, message: &RouteMessage) -> Option<Route> {
    let RouteMessage {
        header, attributes, ..
    } = message;
    if header.protocol != PROTOCOL
        || header.table != RouteHeader::RT_TABLE_MAIN
        || !attributes.contains(&RouteAttribute::Priority(metric(cluster)))
    {
        return None;
    }
    let (mut destination, mut gateway) = (None, None);
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address),
            RouteAttribute::Gateway(address) => gateway = ip(address),
            _ => {}
        }
    }
    Some(Route {
        destination: IpNet::new(destination?, header.destination_prefix_length).ok()?,
        gateway: gateway?,
    })
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}
