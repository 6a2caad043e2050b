//! The flags and commands. Doc comments here become the help and the reference page.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{ArgAction, ArgGroup};
use ipnet::IpNet;
use kube::core::Selector;

use super::{
    completions::Shell,
    defaults,
    topics::{BALANCERS, CLUSTER, CONTROLLERS, LEADER_ELECTION, LOGGING, PROVIDER},
    values,
};
use crate::{
    api::{objects::Key, spec::DeletionPolicy},
    controllers::Controllers,
    model::Tuning,
    plan::balancer::desired::tuning::ClusterTuning,
    providers::{self, Driver, hosts::admin::host_address},
    runtime::{
        leader::{self, Election},
        telemetry::LogFormat,
    },
};

#[derive(Clone, Debug, PartialEq, clap::Subcommand)]
pub enum Command {
    /// Show what the controllers would change, and change nothing. Exits with 2 if there are changes
    Plan(Plan),
    /// Take a node out of every balancer, and wait until that is done and its connections have ended
    Drain(Drain),
    /// Delete a retained or orphaned balancer of this cluster
    Prune {
        /// The Service or L4Balancer that it belonged to
        #[arg(value_name = "NAMESPACE/NAME", value_parser = values::key)]
        balancer: Key,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
    /// Check Services and L4Balancers in manifests, with no cluster and no credentials
    Check {
        /// Manifest files or folders; - is standard input
        #[arg(value_name = "PATH", required_unless_present = "files")]
        paths: Vec<PathBuf>,
        /// The same as PATH, as kubectl takes it
        #[arg(short = 'f', long = "filename", value_name = "PATH")]
        files: Vec<PathBuf>,
        /// Exit with 1 for a warning too
        #[arg(long)]
        strict: bool,
    },
    /// Test a provider against your own account, with no cluster. Exits with 2 if the provider does not work as Mooring needs
    Verify(Verify),
    /// List the machines and the pools of the hosts provider, or work on a machine. It needs no cluster
    Hosts(Hosts),
    /// Print the L4Balancer CRD, for `kubectl apply --server-side -f -`
    Crd,
    /// Print a completion script for a shell
    Completions {
        /// The shell that will load it
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    #[command(hide = true)]
    Generate,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(group(ArgGroup::new("scope").args(["namespace", "selector"]).multiple(true)))]
pub struct Plan {
    /// Plan as if this manifest were applied; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Plan as if objects that are not in the manifests were deleted, within --namespace or --selector
    #[arg(long, requires_all = ["files", "scope"])]
    pub prune: bool,
    /// Show only this namespace, and use it for objects that have none
    #[arg(short, long, value_name = "NAME", value_parser = values::namespace)]
    pub namespace: Option<String>,
    /// Prune only objects with these labels, such as app=shop
    #[arg(short = 'l', long, value_name = "LABELS", requires = "prune", value_parser = values::selector)]
    pub selector: Option<Selector>,
    /// Exit with 1 for a warning, a blocked balancer or an address that would be lost
    #[arg(long)]
    pub strict: bool,
    /// How to print the plan
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub output: Output,
}

#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
pub struct Drain {
    /// The node's name
    #[arg(value_name = "NODE", value_parser = values::node)]
    pub node: String,
    /// How long to wait for the provider
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = values::period)]
    pub timeout: Duration,
    /// How long to wait after that for the node's open connections to end, where the provider counts them
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::grace_period)]
    pub grace_period: Duration,
    /// Put the node back into the balancers
    #[arg(long, conflicts_with = "force")]
    pub undo: bool,
    /// Continue even if the node is a listener's last backend
    #[arg(long)]
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
pub struct Verify {
    /// Create, change and delete one throwaway balancer, which a cloud bills, without asking first
    #[arg(long)]
    pub yes: bool,
    /// Only delete the throwaway balancers that earlier runs left
    #[arg(long)]
    pub clean_up: bool,
    /// Where to create the balancer, instead of the default location
    #[arg(long, value_name = "NAME", value_parser = values::text)]
    pub location: Option<String>,
    /// How long each step may wait for the provider
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = values::period)]
    pub timeout: Duration,
    /// How to print the report; json holds no credential, name or address
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub output: Output,
}

#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
pub struct Hosts {
    #[command(subcommand)]
    pub action: Option<HostAction>,
    /// How to print the hosts or the connections
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub output: Output,
}

#[derive(Clone, Debug, PartialEq, Eq, clap::Subcommand)]
pub enum HostAction {
    /// Move the addresses off a host, until resume. It still serves when no other host can
    Standby {
        /// Its address
        #[arg(value_name = "HOST", value_parser = host_address)]
        host: IpAddr,
        /// Do not ask at a terminal before connections are ended
        #[arg(long)]
        yes: bool,
    },
    /// End a host's standby, and wait until it is ready to take over
    Resume {
        /// Its address
        #[arg(value_name = "HOST", value_parser = host_address)]
        host: IpAddr,
    },
    /// Show who is connected to a balancer now, and to which node
    Connections {
        /// Its Service or L4Balancer
        #[arg(value_name = "NAMESPACE/NAME", value_parser = values::key)]
        balancer: Key,
    },
    /// Remove all of Mooring's from a host, but for the packages
    Clean {
        /// Its address
        #[arg(value_name = "HOST", value_parser = host_address)]
        host: IpAddr,
        /// Even if it has balancers
        #[arg(long)]
        force: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Flags {
    #[arg(long, help_heading = PROVIDER, value_name = "NAME", value_parser = values::driver,
        help = format!("Where balancers are created: {}. Required by the controllers, plan, prune and verify", values::driver_names()))]
    pub cloud_provider: Option<&'static Driver>,
    #[command(flatten, next_help_heading = PROVIDER)]
    pub provider: providers::Options,

    /// The cluster's kubeconfig file
    #[arg(long, help_heading = CLUSTER, value_name = "PATH", value_parser = values::path)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, instead of the current one
    #[arg(long, help_heading = CLUSTER, value_name = "NAME")]
    pub context: Option<String>,
    /// The API server's URL, instead of the one in the kubeconfig or the pod
    #[arg(long, help_heading = CLUSTER, value_name = "URL", value_parser = values::master)]
    pub master: Option<String>,

    /// Part of the default names of balancers
    #[arg(long, help_heading = BALANCERS, value_name = "NAME", default_value = "kubernetes", value_parser = values::text)]
    pub cluster_name: String,
    /// The ID of an old cluster, whose balancers this one inherits. `mooring plan` lists the IDs
    #[arg(long, help_heading = BALANCERS, value_name = "ID", value_parser = values::cluster_id)]
    pub inherit_from: Option<String>,
    /// Serve only Services of this class, instead of those without one
    #[arg(long, help_heading = BALANCERS, value_name = "CLASS", value_parser = values::class)]
    pub load_balancer_class: Option<String>,
    /// Namespaces that may use nodePort and targets listeners, and adopt balancers; * for all
    #[arg(long, help_heading = BALANCERS, value_name = "LIST", value_delimiter = ',', value_parser = values::trusted_namespace)]
    pub trusted_namespaces: Vec<String>,
    /// What happens to a balancer when its object is deleted: Delete or Retain
    #[arg(long, help_heading = BALANCERS, value_name = "POLICY", default_value = "Delete")]
    pub default_deletion_policy: DeletionPolicy,
    /// How long a delete waits for another object of the namespace to adopt the balancer; 0s for not at all
    #[arg(long, help_heading = BALANCERS, value_name = "DURATION", default_value = "15s", value_parser = crate::api::durations::grace_period)]
    pub deletion_grace: Duration,
    /// A namespace that has more retained balancers than this gets no new one [default: no limit]
    #[arg(long, help_heading = BALANCERS, value_name = "COUNT")]
    pub max_retained: Option<usize>,
    /// Timeouts, connection limit and health checks for balancers that set none, such as timeouts.client=1h,connectionLimit=20000 [default: the provider's]
    #[arg(long, help_heading = BALANCERS, value_name = "LIST", value_parser = defaults::parse)]
    balancer_defaults: Option<Tuning>,
    /// The highest connection limit that a balancer can have [default: 100000 on hosts, else the provider's]
    #[arg(long, help_heading = BALANCERS, value_name = "COUNT", value_parser = values::connection_limit)]
    max_connection_limit: Option<u32>,

    /// Where to serve /healthz, /readyz and /metrics, over plain HTTP
    #[arg(long, help_heading = CONTROLLERS, value_name = "ADDRESS", default_value = "127.0.0.1:10268", value_parser = values::listen_address)]
    pub listen: SocketAddr,
    /// Which controllers to run, of cloud-node, cloud-node-lifecycle, service and route; * is all, and -NAME leaves one out [default: *, or service with a class]
    #[arg(long = "controllers", help_heading = CONTROLLERS, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true, value_parser = values::controller)]
    controller_list: Vec<String>,
    #[arg(skip)]
    pub controllers: Controllers,
    /// The pod network: one range, or one of each family. Routes outside it are never deleted
    #[arg(long = "cluster-cidr", help_heading = CONTROLLERS, value_name = "CIDR", value_parser = values::cluster_cidrs)]
    cluster_cidr_list: Option<values::Cidrs>,
    #[arg(skip)]
    pub cluster_cidr: Vec<IpNet>,
    /// Keep a route to each node's pods, on a provider that has routes
    #[arg(long, help_heading = CONTROLLERS, value_name = "BOOL", default_value = "true", value_parser = values::boolean,
        action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub configure_cloud_routes: bool,
    /// How often routes are checked
    #[arg(long, help_heading = CONTROLLERS, value_name = "DURATION", default_value = "10s", value_parser = values::period)]
    pub route_reconciliation_period: Duration,
    /// How often nodes' addresses are refreshed
    #[arg(long, help_heading = CONTROLLERS, value_name = "DURATION", default_value = "5m", value_parser = values::period)]
    pub node_status_update_frequency: Duration,
    /// The shortest time between two checks on the servers of nodes that are not ready
    #[arg(long, help_heading = CONTROLLERS, value_name = "DURATION", default_value = "5s", value_parser = values::period)]
    pub node_monitor_period: Duration,
    /// The most Nodes that are deleted in 10 minutes
    #[arg(long, help_heading = CONTROLLERS, value_name = "COUNT", default_value_t = 5)]
    pub max_node_deletions: usize,

    #[command(flatten, next_help_heading = LEADER_ELECTION)]
    leader: LeaderFlags,
    /// `None` with `--leader-elect=false`.
    #[arg(skip)]
    pub election: Option<Election>,

    /// How much to log: 4 adds each request to the provider, and 6 each request to Kubernetes
    #[arg(short = 'v', long = "v", help_heading = LOGGING, value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u32,
    /// How to write logs: text or json
    #[arg(
        long,
        help_heading = LOGGING,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        hide_possible_values = true
    )]
    pub logging_format: LogFormat,
}

#[derive(clap::Args)]
struct LeaderFlags {
    /// Run the controllers only while holding a Lease, so that one replica is active at a time
    #[arg(long = "leader-elect", value_name = "BOOL", default_value = "true", value_parser = values::boolean,
        action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    elect: bool,
    /// How long a standby waits before it replaces a leader that stopped renewing
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = values::period)]
    lease_duration: Duration,
    /// How long a leader keeps trying to renew the Lease before it exits
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = values::period)]
    renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = values::period)]
    retry_period: Duration,
    /// The kind of lock; there is only one
    #[arg(long = "leader-elect-resource-lock", value_name = "KIND", default_value = "leases", value_parser = ["leases"])]
    _lock: String,
    /// The Lease's name [default: cloud-controller-manager, or one made from the class]
    #[arg(long = "leader-elect-resource-name", value_name = "NAME", value_parser = values::object_name)]
    lease_name: Option<String>,
    /// The Lease's namespace
    #[arg(long = "leader-elect-resource-namespace", value_name = "NAMESPACE", default_value = "kube-system", value_parser = values::namespace)]
    lease_namespace: String,
}

impl Flags {
    pub fn tuning(&self) -> ClusterTuning {
        ClusterTuning {
            defaults: self.balancer_defaults.unwrap_or_default(),
            max_connection_limit: self.max_connection_limit,
        }
    }

    /// Checks what spans several flags, and fills in the fields that follow from them.
    pub(super) fn settle(&mut self, command: Option<&Command>) -> Result<(), String> {
        let needs_cloud = matches!(
            command,
            None | Some(Command::Plan(_) | Command::Prune { .. } | Command::Verify(_))
        );
        if self.cloud_provider.is_none() && needs_cloud {
            return Err(format!(
                "--cloud-provider is required: {}",
                values::driver_names()
            ));
        }
        if let Some(driver) = self.cloud_provider {
            let problems = self.tuning().problems(driver.capabilities);
            if !problems.is_empty() {
                let problems = problems.join("; ");
                return Err(format!("--balancer-defaults cannot be applied: {problems}"));
            }
        }
        // An empty value unsets a flag, as in Go.
        for text in [
            &mut self.inherit_from,
            &mut self.load_balancer_class,
            &mut self.master,
            &mut self.context,
        ] {
            text.take_if(|text| text.is_empty());
        }
        self.kubeconfig.take_if(|path| path.as_os_str().is_empty());
        self.trusted_namespaces.retain(|name| !name.is_empty());
        self.controller_list.retain(|name| !name.is_empty());

        let class = self.load_balancer_class.as_deref();
        if self.controller_list.is_empty() {
            // With a class, Mooring runs beside another CCM, which manages the nodes.
            let default = if class.is_some() { "service" } else { "*" };
            self.controller_list.push(default.into());
        }
        self.controllers = values::controllers(&self.controller_list);
        self.cluster_cidr = self.cluster_cidr_list.take().unwrap_or_default().0;
        self.election = self.leader.election(class)?;
        Ok(())
    }
}

impl LeaderFlags {
    fn election(&self, class: Option<&str>) -> Result<Option<Election>, String> {
        if !self.elect {
            return Ok(None);
        }
        let (lease, renew, retry) = (self.lease_duration, self.renew_deadline, self.retry_period);
        if lease <= renew {
            return Err(format!(
                "--leader-elect-lease-duration ({lease:?}) must be longer than --leader-elect-renew-deadline ({renew:?})"
            ));
        }
        if renew <= retry.mul_f64(leader::JITTER) {
            return Err(format!(
                "--leader-elect-renew-deadline ({renew:?}) must be longer than {} times --leader-elect-retry-period ({retry:?})",
                leader::JITTER
            ));
        }
        let default_name = || leader::default_lease_name(class);
        Ok(Some(Election {
            namespace: self.lease_namespace.clone(),
            name: self.lease_name.clone().unwrap_or_else(default_name),
            lease_duration: lease,
            renew_deadline: renew,
            retry_period: retry,
        }))
    }
}
