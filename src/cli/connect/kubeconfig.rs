//! Finds the cluster. kube's `Config::infer` is not used, because it hides a broken kubeconfig
//! behind the pod's service account.

use std::{env, path::PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use http::Uri;
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};

use crate::{cli::flags::Flags, runtime::causes};

pub fn find(flags: &Flags) -> anyhow::Result<Config> {
    let (source, paths) = paths(flags);
    let present = (paths.iter()).filter(|path| flags.kubeconfig.is_some() || path.exists());
    let mut file = Kubeconfig::default();
    for path in present {
        file = (Kubeconfig::read_from(path).and_then(|next| file.merge(next)))
            .map_err(explain)
            .with_context(|| format!("{source} {}", path.display()))?;
    }
    let source = format!("{source} {}", env::join_paths(&paths)?.display());
    file.current_context =
        (flags.context.clone().or(file.current_context)).filter(|name| !name.is_empty());
    if file.current_context.is_none() && flags.kubeconfig.is_none() {
        if env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return in_pod(flags.master.as_deref());
        }
        ensure!(
            !file.contexts.is_empty(),
            "no cluster is configured, since {source} is absent or empty: pass --kubeconfig, set KUBECONFIG, or run in a pod"
        );
    }
    from_file(file, flags.master.as_deref()).context(source)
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

fn in_pod(master: Option<&str>) -> anyhow::Result<Config> {
    let mut config = Config::incluster()
        .map_err(|error| anyhow!("cannot use the pod's service account: {}", causes(&error)))?;
    if let Some(master) = master {
        config.cluster_url = master.parse().context("--master is not a URL")?;
    }
    Ok(config)
}

fn from_file(mut file: Kubeconfig, master: Option<&str>) -> anyhow::Result<Config> {
    let mut named_proxies: Vec<Uri> = Vec::new();
    for cluster in (file.clusters.iter_mut()).filter_map(|it| it.cluster.as_mut()) {
        cluster.server = master.map(Into::into).or(cluster.server.take());
        named_proxies.extend(cluster.proxy_url.as_ref().and_then(|it| it.parse().ok()));
    }
    let mut config = Config::try_from(file).map_err(explain)?;
    // As for kubectl, HTTPS_PROXY does not apply to a cluster on this machine, such as kind's.
    let is_local = matches!(
        config.cluster_url.host(),
        Some("localhost" | "127.0.0.1" | "[::1]")
    );
    let proxy = (config.proxy_url.take()).filter(|it| !is_local || named_proxies.contains(it));
    config.proxy_url = proxy.map(with_known_scheme).transpose()?;
    Ok(config)
}

/// Checks the scheme here, since kube's own error would quote the URL with its password.
fn with_known_scheme(proxy: Uri) -> anyhow::Result<Uri> {
    match proxy.scheme_str() {
        None => Ok(format!("http://{proxy}").parse()?),
        Some("http" | "https" | "socks5" | "socks5h") => Ok(proxy),
        Some(_) => bail!("the proxy's scheme is not http, https or socks5"),
    }
}

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        // Leave out the snippet, since the lines around the error may hold a token.
        KubeconfigError::Parse(error) => anyhow!("{}", error.without_snippet()),
        KubeconfigError::ReadConfig(error, _) => error.into(),
        KubeconfigError::LoadContext(name) => anyhow!(
            "the context {name:?} does not exist: kubectl config get-contexts lists those that do"
        ),
        error => anyhow!(causes(&error)),
    }
}
