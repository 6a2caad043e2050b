//! Argo CD's own controller and repository server, syncing one Git repository into a control plane.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::control_plane::fields::text;
use crate::control_plane::{ControlPlane, Objects, fixtures};
use crate::net::free_port;
use crate::process::{self, Process};
use crate::repository_path;
use crate::scratch::Scratch;
use crate::wait::eventually;

const APPLICATION: &str = "argocd/app";

/// It leaves CRDs behind, so it needs a fresh control plane.
pub struct ArgoCd {
    _processes: [Process; 3],
    admin: Objects,
    scratch: Scratch,
}

impl ArgoCd {
    /// The repository begins as a copy of `folder`, not yet committed. It is synced and pruned automatically.
    pub async fn start(plane: &ControlPlane, folder: &Path) -> Self {
        let (admin, scratch) = (plane.admin().await, Scratch::new("argo-cd"));
        for file in folder.read_dir().expect("read the folder") {
            let file = file.expect("read the folder");
            let content = std::fs::read(file.path()).expect("read a manifest");
            scratch.write(
                &format!("repository/{}", file.file_name().display()),
                content,
            );
        }
        install(plane, &admin, &scratch.join("repository")).await;
        let argo_cd = Self {
            _processes: spawn(plane, &scratch),
            admin,
            scratch,
        };
        argo_cd
            .git(&["init", "--quiet", "--initial-branch=main"])
            .await;
        argo_cd
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.join("repository").join(name)
    }

    /// Commits every file, and waits until the cluster is synced to that. Gives the Application.
    pub async fn commit(&self) -> Value {
        self.git(&["add", "--all"]).await;
        self.git(&["commit", "--quiet", "--message=Change"]).await;
        let revision = self.git(&["rev-parse", "HEAD"]).await;
        let target = json!({"spec": {"source": {"targetRevision": revision.trim()}}});
        self.admin.patch("app", APPLICATION, &target).await;
        self.wait_for("a sync", |status| {
            status["sync"]["revision"] == revision.trim() && status["sync"]["status"] == "Synced"
        })
        .await
    }

    pub async fn wait_for_health(&self, health: &str) -> Value {
        self.wait_for(health, |status| status["health"]["status"] == health)
            .await
    }

    /// Waits until Argo CD gives this L4Balancer this health.
    pub async fn wait_for_balancer(&self, name: &str, health: &str) -> Value {
        self.wait_for(&format!("{name} to be {health}"), |status| {
            let mut resources = status["resources"].as_array().into_iter().flatten();
            resources.any(|it| {
                it["kind"] == "L4Balancer" && it["name"] == name && it["health"]["status"] == health
            })
        })
        .await
    }

    async fn wait_for(&self, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        (self
            .admin
            .wait_for("app", APPLICATION, what, |it| test(&it["status"])))
        .await
    }

    async fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.file(""))
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(args);
        process::run(git, b"").await.success()
    }
}

async fn install(plane: &ControlPlane, admin: &Objects, repository: &Path) {
    for (kind, plural) in [
        ("Application", "applications"),
        ("AppProject", "appprojects"),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.argoproj.io")},
            "spec": {
                "group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
            },
        });
        admin.apply(&crd).await;
        eventually(&format!("{plural} to be served"), async || {
            Ok(admin.try_list(kind, "").await?)
        })
        .await;
    }
    admin.apply(&fixtures::namespace("argocd")).await;

    let kubeconfig = std::fs::read(plane.admin_kubeconfig()).expect("read the kubeconfig");
    let kubeconfig: Value = serde_json::from_slice(&kubeconfig).expect("a kubeconfig in JSON");
    let cluster = &kubeconfig["clusters"][0]["cluster"];
    let authority =
        std::fs::read(text(&cluster["certificate-authority"])).expect("read the certificate");
    let access = json!({
        "bearerToken": kubeconfig["users"][0]["user"]["token"],
        "tlsClientConfig": {"caData": BASE64_STANDARD.encode(authority)},
    });
    let everything = json!([{"group": "*", "kind": "*"}]);
    let part_of = json!({"app.kubernetes.io/part-of": "argocd"});
    #[rustfmt::skip]
    let objects = [
        // Without this, it tries the address that it would have inside a cluster.
        ("ConfigMap", "argocd-cm", &part_of, "data", json!({"cluster.inClusterEnabled": "false"})),
        ("Secret", "argocd-secret", &part_of, "stringData", json!({"server.secretkey": "unused"})),
        ("Secret", "cluster", &json!({"argocd.argoproj.io/secret-type": "cluster"}), "stringData",
            json!({"name": "test", "server": cluster["server"], "config": access.to_string()})),
        ("AppProject", "default", &part_of, "spec",
            json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "clusterResourceWhitelist": everything})),
        ("Application", "app", &part_of, "spec", json!({
            "project": "default",
            "source": {"repoURL": format!("file://{}", repository.display()), "path": ".", "targetRevision": "none"},
            "destination": {"server": cluster["server"]},
            "syncPolicy": {"automated": {"prune": true}},
        })),
    ];
    for (kind, name, labels, field, content) in objects {
        let version = if field == "spec" {
            "argoproj.io/v1alpha1"
        } else {
            "v1"
        };
        let metadata = json!({"namespace": "argocd", "name": name, "labels": labels});
        admin
            .apply(
                &json!({"apiVersion": version, "kind": kind, "metadata": metadata, field: content}),
            )
            .await;
    }
    let script = format!(
        "--patch-file={}",
        repository_path("examples/argocd-cm.yaml").display()
    );
    let patch = ["-n", "argocd", "patch", "configmap", "argocd-cm", &script];
    plane.kubectl(&patch).await.success();
}

fn spawn(plane: &ControlPlane, scratch: &Scratch) -> [Process; 3] {
    let (redis_port, repository_port) = (free_port(), free_port());
    let mut redis = Command::new("redis-server");
    redis.args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &redis_port.to_string(),
    ]);
    let argo_cd = |part: &str| {
        let mut command = Command::new("argocd");
        command
            .env("ARGOCD_BINARY_NAME", part)
            .env("ARGOCD_GPG_ENABLED", "false")
            .env("HOME", scratch.path())
            .env("TMPDIR", scratch.path())
            .arg(format!("--redis=127.0.0.1:{redis_port}"))
            .arg(format!("--metrics-port={}", free_port()));
        command
    };
    let mut repositories = argo_cd("argocd-repo-server");
    repositories
        .args([
            "--address=127.0.0.1",
            "--metrics-address=127.0.0.1",
            "--disable-tls",
        ])
        .arg(format!("--port={repository_port}"));
    let mut controller = argo_cd("argocd-application-controller");
    controller
        .args([
            "--namespace=argocd",
            "--repo-server-plaintext",
            "--persist-resource-health",
        ])
        .arg(format!("--repo-server=127.0.0.1:{repository_port}"))
        .arg("--kubeconfig")
        .arg(plane.admin_kubeconfig());
    [
        ("redis", redis),
        ("repositories", repositories),
        ("controller", controller),
    ]
    .map(|(name, mut command)| {
        Process::spawn(
            command.current_dir(scratch.path()),
            &scratch.join(&format!("{name}.log")),
        )
    })
}
