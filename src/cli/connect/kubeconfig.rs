//! Finds the cluster as kubectl does. kube's own loader hides a broken file behind the pod's
//! account, and refuses values of `KUBECONFIG` and `NO_PROXY` that kubectl takes.

use std::{env, path::PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use kube::{
    Config,
    config::{ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use url::Url;

use crate::{
    cli::flags::Flags,
    runtime::{
        causes,
        proxy::{self, Proxies},
    },
};

pub struct Access {
    pub config: Config,
    /// The API server's address and its proxy's, for messages.
    pub route: String,
}

pub fn find(flags: &Flags) -> anyhow::Result<Access> {
    let (source, paths) = paths(flags);
    let master = flags.master.as_deref();
    let present = (paths.iter()).filter(|path| flags.kubeconfig.is_some() || path.exists());
    let mut merged = Kubeconfig::default();
    for path in present {
        merged = (Kubeconfig::read_from(path).and_then(|file| merged.merge(file)))
            .map_err(explain)
            .with_context(|| format!("{source} {}", path.display()))?;
    }
    let paths: Vec<_> = paths.iter().map(|it| it.display().to_string()).collect();
    let source = format!("{source} {}", paths.join(":"));
    let context = flags.context.as_ref().or(merged.current_context.as_ref());
    let context = context.map(String::as_str).filter(|it| !it.is_empty());
    let is_blank = context.is_none() && flags.kubeconfig.is_none();
    if is_blank && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        return in_pod(master);
    }
    if is_blank && merged.contexts.is_empty() {
        bail!(
            "no cluster is configured, since {source} is absent or empty: pass --kubeconfig, set KUBECONFIG, or run in a pod"
        );
    }
    from_file(&merged, context, master).context(source)
}

fn paths(flags: &Flags) -> (&'static str, Vec<PathBuf>) {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    match (&flags.kubeconfig, listed) {
        (Some(path), _) => ("--kubeconfig", vec![path.clone()]),
        (None, Some(list)) => ("KUBECONFIG", env::split_paths(&list).collect()),
        (None, None) => {
            let home = env::home_dir().unwrap_or_else(|| "~".into());
            ("the kubeconfig", vec![home.join(".kube/config")])
        }
    }
}

/// Never through a proxy: one that is set for the cloud seldom reaches the `kubernetes` Service.
fn in_pod(master: Option<&str>) -> anyhow::Result<Access> {
    let mut config = Config::incluster()
        .map_err(|error| anyhow!("cannot use the pod's service account: {}", causes(&error)))?;
    if let Some(master) = master {
        config.cluster_url = master.parse().context("--master is not a URL")?;
    }
    let route = config.cluster_url.authority().map(ToString::to_string);
    Ok(Access {
        route: route.unwrap_or_default(),
        config,
    })
}

fn from_file(
    file: &Kubeconfig,
    name: Option<&str>,
    master: Option<&str>,
) -> anyhow::Result<Access> {
    let name = name.context("no context is current: choose one with kubectl config use-context")?;
    let context = (file.contexts.iter())
        .find_map(|it| it.context.as_ref().filter(|_| it.name == name))
        .with_context(|| format!("the context {name:?} does not exist: kubectl config get-contexts lists those that do"))?;
    let cluster = (file.clusters.iter())
        .find_map(|it| it.cluster.as_ref().filter(|_| it.name == context.cluster))
        .with_context(|| {
            let cluster = &context.cluster;
            format!("the cluster {cluster:?} of context {name:?} does not exist")
        })?;
    let user = (file.auth_infos.iter()).find(|it| Some(&it.name) == context.user.as_ref());
    let server = (master.or(cluster.server.as_deref()))
        .with_context(|| format!("the cluster {:?} has no server", context.cluster))?;
    let url = (Url::parse(server).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .with_context(|| format!("the server {server:?} is not an http or https URL"))?;
    let proxy = match cluster.proxy_url.as_deref().filter(|it| !it.is_empty()) {
        Some(text) => Some(proxy::parse(text).context("proxy-url")?),
        None => Proxies::of_process().for_api_server(&url).cloned(),
    };
    let route = proxy::route(&url, proxy.as_ref());
    ensure!(
        (proxy.as_ref())
            .is_none_or(|it| it.scheme().starts_with("http") || it.password().is_none()),
        "cannot reach {route}: a SOCKS password is not supported for the API server"
    );

    let loaded = ExecAuthCluster::try_from(cluster).map_err(explain)?;
    let mut config = Config::new(url.as_str().parse()?);
    config.proxy_url = proxy.map(|it| it.as_str().parse()).transpose()?;
    config.root_cert = (loaded.certificate_authority_data.as_deref())
        .map(certificates)
        .transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.auth_info = user.and_then(|it| it.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = &mut config.auth_info.exec {
        exec.cluster = exec.provide_cluster_info.then_some(loaded);
    }
    if let Some(namespace) = context.namespace.clone().filter(|it| !it.is_empty()) {
        config.default_namespace = namespace;
    }
    Ok(Access { config, route })
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    CertificateDer::pem_slice_iter(pem)
        .map(|certificate| Ok(certificate.context("the certificate authority")?.to_vec()))
        .collect()
}

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        // The lines around the fault may hold a token.
        KubeconfigError::Parse(error) => anyhow!("{}", error.without_snippet()),
        KubeconfigError::ReadConfig(error, _) => error.into(),
        error => anyhow!(causes(&error)),
    }
}
