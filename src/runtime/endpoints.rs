//! `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;

use anyhow::anyhow;
use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{StatusCode, header};
use tokio::net::TcpListener;

use super::{health::Health, metrics::metrics};

const METRICS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Binds the address, and serves in the background for the rest of the process's life.
pub async fn serve(address: SocketAddr, health: Health) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| anyhow!("--listen: cannot listen on {address}: {error}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving health and metrics");
    let router = Router::new()
        .route(
            "/healthz",
            get(async |health: State<Health>| verdict(health.liveness())),
        )
        .route(
            "/readyz",
            get(async |health: State<Health>| verdict(health.readiness())),
        )
        .route("/metrics", get(scrape))
        .with_state(health);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

fn verdict(outcome: Result<(), String>) -> (StatusCode, String) {
    match outcome {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(fault) => (StatusCode::SERVICE_UNAVAILABLE, fault + "\n"),
    }
}

async fn scrape() -> Response {
    match metrics().render() {
        Ok(text) => ([(header::CONTENT_TYPE, METRICS_TEXT)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
