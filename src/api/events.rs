//! The events that do not come from a change of a condition.

macro_rules! events {
    ($($kind:ident $name:ident on $object:ident: $advice:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event {
            $($name,)*
        }

        impl Event {
            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$name => Severity::$kind,)*
                }
            }

            pub fn reason(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }
        }

        /// Each event with the kind of object that gets it and what it means, for the reference page.
        pub const EVENTS: &[(Event, &str, &str)] = &[$((Event::$name, stringify!($object), $advice),)*];
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

events! {
    Warning MirrorEdited on Service: "An edit of the mirror was reverted: edit the Service instead. Or the mirror was deleted, and stays because it has a `Retain` or a pause that the Service lacks.",
    Warning NameTaken on Service: "A declared L4Balancer has the Service's name. Rename one of them, or use `mooring.dev/balancer`.",
    Warning BalancerNotFound on Service: "The L4Balancer that `mooring.dev/balancer` names is missing, or has no listener for this Service. If the Service has its own balancer, it keeps it until that is fixed.",
    Warning MoveRefused on Service: "The L4Balancer that `mooring.dev/balancer` names cannot serve this Service yet, so the Service keeps its own balancer. The message says what to fix.",
    Warning AddressMoved on Service: "The Service now shows another address: that of a shared balancer, or a new one because no pool that it may use has the old. Update DNS records that still point at the old address.",
    Warning StatusContested on Service: "Another controller keeps overwriting the status, so Mooring backs off, to one write every 5 minutes. Give one of the two controllers a `loadBalancerClass`.",
    Warning SyncLoadBalancerFailed on Service: "Kubernetes rejected a write, for example because of a ResourceQuota. The message gives the reason.",
    Normal DeletedLoadBalancer on Service: "The Service no longer has a balancer of its own.",

    Warning IgnoredAnnotation on L4Balancer: "The key is unknown, holds another provider's ID, is one of MetalLB's or kube-vip's that has no effect here, or is a setting on a Service that shares a balancer. The message says which.",
    Warning ProxyProtocolOnUDP on L4Balancer: "`proxyProtocol` covers UDP ports too, where few servers expect the header. Name the ports that need it in `mooring.dev/proxy-protocol-ports`.",
    Warning IneffectiveTimeout on L4Balancer: "One timeout was raised, but the other is shorter and still ends quiet connections. Raise both.",
    Warning WriteRefused on L4Balancer: "Kubernetes rejected Mooring's write to this object, for example because of an admission policy. Nodes get this event too. The message gives the reason.",
    Warning FailedOver on L4Balancer: "On `hosts`, another host has taken the addresses, which ended the open TCP connections of a proxy. Direct ones stay. The message gives the cause.",
    Warning Drifted on L4Balancer: "Someone edited the balancer at the provider, and Mooring reverts the edit. To edit by hand, pause the balancer first.",
    Warning AddressChanged on L4Balancer: "The balancer was deleted at the provider, and is recreated with a new address. Update DNS.",
    Warning AddressSkipped on L4Balancer: "The new balancer did not get the address that was next, or that it had before. The message says why. Take the addresses of other machines out of the pool.",
    Warning ReservationTaken on L4Balancer: "The pool had no other address, so the new balancer got one that was reserved for a deleted object, whose clients may still come. Widen the pool.",
    Warning RestartedLoadBalancer on L4Balancer: "Its HAProxy had stopped while a change was paused or failing, and was started with the last good configuration.",
    Normal CreatingLoadBalancer on L4Balancer: "The provider accepted the request to create the balancer.",
    Normal EnsuredLoadBalancer on L4Balancer: "The balancer's address is published.",
    Normal UpdatedLoadBalancer on L4Balancer: "The provider accepted a change of listeners, backends or settings. The message says which.",
    Normal ParkedLoadBalancer on L4Balancer: "Listeners were pointed at a closed port, because their node port was released or the balancer is being retained.",
    Normal AdoptedLoadBalancer on L4Balancer: "An existing balancer was taken over from the old CCM, adopted, inherited from the old cluster, or reused after being retained.",
    Normal HandedOverLoadBalancer on L4Balancer: "The object named in the message has adopted the balancer.",
    Normal MarkedLoadBalancer on L4Balancer: "A removed mark was restored, or its hold or its former owner was outdated.",
    Normal RetainedLoadBalancer on L4Balancer: "The balancer outlives its object, and keeps its address. A cloud goes on billing it.",
    Normal DeletingLoadBalancer on L4Balancer: "The provider accepted the request to delete the balancer.",

    Warning ServerNotFound on Node: "The node keeps its taint. Give a server the node's name, or start the kubelet with that server's `--provider-id`.",
    Warning ServerAmbiguous on Node: "The node keeps its taint. Several servers match its name: rename all but one, or start the kubelet with `--provider-id`.",
    Warning InvalidNodeIP on Node: "Set the kubelet's `--node-ip` to one of the addresses in the message.",
    Warning NoNodeAddress on Node: "The node has no IP address, and the provider has none to give it. Restart its kubelet with `--node-ip`.",
    Warning ForeignProviderID on Node: "The node belongs to another provider, so Mooring ignores it.",
    Warning AccountUnproven on Node: "The account holds none of the cluster's servers, so no Node is deleted, and none is matched by its name. Check the credentials. If they are right, delete the Nodes whose servers have gone or whose provider IDs are mistyped.",
    Warning NodeLeftOut on Node: "The node is excluded from balancers, because its server is gone or the provider rejects its address. The L4Balancers get this event too. Delete the Node, or give it the label `node.kubernetes.io/exclude-from-external-load-balancers`.",
    Warning ServerGone on Node: "The Node is Ready, and the server in its provider ID no longer exists. If the server was made anew, delete the Node and restart its kubelet.",
    Warning DeletionDeferred on Node: "`--max-node-deletions` is reached. The Node is deleted once the limit allows it.",
    Warning CloudError on Node: "A request to the provider failed and will be retried. The node is left unchanged.",
    Warning FailedToCreateRoute on Node: "The message says why: most often a pod CIDR outside `--cluster-cidr`.",
    Normal Synced on Node: "The node is initialised.",
    Normal DeletingNode on Node: "Its server no longer exists.",
}
