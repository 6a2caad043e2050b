//! Finding the cluster, and reaching it and the cloud through a proxy.

use std::path::PathBuf;

use mooring_e2e::bed::Bed;
use mooring_e2e::cases;
use mooring_e2e::control_plane::fixtures;
use mooring_e2e::forward_proxy::{ForwardProxy, LOGIN};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::net::free_port;
use mooring_e2e::scratch::Scratch;
use mooring_e2e::serverscom::{Server, Simulator};
use serde_json::{Value, json};

use crate::MOORING;

const API: &str = "api.corp.invalid";
const CLOUD: &str = "cloud.invalid";

struct Office {
    bed: Bed<Server>,
    proxy: ForwardProxy,
    scratch: Scratch,
}

impl Office {
    async fn new() -> Self {
        Self {
            bed: Bed::serverscom(MOORING).build().await,
            proxy: ForwardProxy::start().await,
            scratch: Scratch::new("connection"),
        }
    }

    fn url(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.proxy.address)
    }

    /// Names the API server so that only the proxy finds it.
    fn kubeconfig(&self, proxy_url: Option<String>) -> PathBuf {
        let text = std::fs::read_to_string(self.bed.plane.mooring_kubeconfig()).unwrap();
        let mut file: Value = serde_json::from_str(&text.replace("127.0.0.1", API)).unwrap();
        let cluster = &mut file["clusters"][0]["cluster"];
        cluster["tls-server-name"] = json!("kubernetes");
        cluster["proxy-url"] = json!(proxy_url);
        self.scratch.write("kubeconfig", file.to_string())
    }

    fn mooring(&self) -> Mooring {
        self.bed.mooring.replica()
    }
}

cases!(https_proxy_leads_to_the_api_server:
    with_a_password(&format!("http://{LOGIN}@")),
    with_no_scheme(&format!("{LOGIN}@")),
    over_socks("socks5://"),
);

async fn https_proxy_leads_to_the_api_server(prefix: &str) {
    let office = Office::new().await;
    let mooring = (office.mooring().kubeconfig(office.kubeconfig(None)))
        .env("HTTPS_PROXY", office.url(prefix))
        .env("NO_PROXY", "localhost, .other.invalid,10.0.0.0/8");
    mooring.run(&["plan"]).await.success();
    assert_eq!(office.proxy.hosts(), [API]);
}

#[tokio::test]
async fn proxy_url_comes_before_the_variable() {
    let office = Office::new().await;
    let kubeconfig = office.kubeconfig(Some(office.url("socks5://")));
    let mooring = (office.mooring().kubeconfig(kubeconfig))
        .env("HTTPS_PROXY", format!("127.0.0.1:{}", free_port()));
    mooring.run(&["plan"]).await.success();
    assert_eq!(office.proxy.hosts(), [API]);
}

#[tokio::test]
async fn an_exempt_api_server_is_reached_directly() {
    let office = Office::new().await;
    let mooring = office.mooring().env("HTTPS_PROXY", office.url("socks5://"));
    mooring.run(&["plan"]).await.success();
    assert!(office.proxy.hosts().is_empty());
}

#[tokio::test]
async fn a_malformed_no_proxy_is_named() {
    let office = Office::new().await;
    let mooring = (office.mooring().kubeconfig(office.kubeconfig(None)))
        .env("HTTPS_PROXY", office.url("http://"))
        .env("NO_PROXY", "other.invalid,,");
    let said = mooring.run(&["plan"]).await.stderr;
    assert!(
        said.contains("NO_PROXY") && said.contains("empty"),
        "{said}"
    );
}

#[tokio::test]
async fn the_controllers_work_with_cluster_and_cloud_behind_a_proxy() {
    let office = Office::new().await;
    let cloud = office.bed.cloud.base_url().replace("127.0.0.1", CLOUD);
    let mooring = (office.mooring().kubeconfig(office.kubeconfig(None)))
        .env("SERVERSCOM_BASE_URL", cloud)
        .env("https_proxy", office.url(&format!("http://{LOGIN}@")))
        .env("http_proxy", office.url("socks5h://"));
    let _mooring = mooring.started().await;
    office.bed.serve(&fixtures::service("web", &[80])).await;
    assert_eq!(office.proxy.hosts(), [API, CLOUD]);
}

cases!(a_proxys_refusal_is_named_without_the_password:
    for_the_api_server(API),
    for_the_cloud(CLOUD),
);

async fn a_proxys_refusal_is_named_without_the_password(host: &str) {
    let office = Office::new().await;
    let mooring = (office.mooring()).env("HTTPS_PROXY", office.url("http://me:s3cret@"));
    let mooring = match host {
        API => mooring.kubeconfig(office.kubeconfig(None)),
        _ => mooring.env("SERVERSCOM_BASE_URL", format!("https://{CLOUD}/v1")),
    };
    let said = mooring.run(&["plan"]).await.stderr;
    for part in [
        host,
        &office.url("through the proxy "),
        "authorization required",
    ] {
        assert!(said.contains(part) && !said.contains("s3cret"), "{said}");
    }
}

#[tokio::test]
async fn kubeconfig_may_list_files_that_are_absent() {
    let office = Office::new().await;
    let files = [
        office.scratch.join("absent"),
        office.bed.plane.mooring_kubeconfig(),
    ];
    let mooring = (office.mooring().without_flag("kubeconfig"))
        .env("KUBECONFIG", std::env::join_paths(files).unwrap());
    mooring.run(&["plan"]).await.success();
}

#[tokio::test]
async fn each_fault_of_a_kubeconfig_is_named() {
    let (cloud, scratch) = (Simulator::default().serve(), Scratch::new("connection"));
    let with = |cluster: &str| {
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: k}}}}]\nclusters: [{cluster}]"
        )
    };
    let server = format!("https://127.0.0.1:{}", free_port());
    let fields = |more: &str| {
        with(&format!(
            "{{name: k, cluster: {{server: '{server}', {more}}}}}"
        ))
    };
    for (text, cause) in [
        (String::new(), "config is absent or empty"),
        (
            "current-context: gone".into(),
            "context \"gone\" does not exist",
        ),
        (
            "contexts: [{name: c}]".into(),
            "failed to determine current context",
        ),
        ("users:\n- user: {token: s3cret\n- name: u".into(), "line "),
        (with(""), "failed to load the cluster of context: k"),
        (with("{name: k, cluster: {}}"), "cluster url is missing"),
        (fields("certificate-authority: ca.crt"), "ca.crt"),
        (
            fields("proxy-url: 'ftp://me:s3cret@proxy'"),
            "the proxy's scheme",
        ),
        (
            fields(&format!(
                "proxy-url: 'socks5://me:s3cret@127.0.0.1:{}'",
                free_port()
            )),
            "through the proxy 127.0.0.1",
        ),
        (
            fields("insecure-skip-tls-verify: true"),
            "Connection refused",
        ),
    ] {
        let mooring = Mooring::new(MOORING).serverscom(&cloud);
        let mooring = mooring.env("KUBECONFIG", scratch.write("config", text));
        let said = mooring.run(&["plan"]).await.stderr;
        assert!(
            said.contains(cause) && !said.contains("s3cret"),
            "{cause}: {said}"
        );
    }
}
