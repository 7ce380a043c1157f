//! What the server answers.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use crate::batcher::{BATCH, Request};

const MAX_BODY_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Texts {
    texts: Vec<String>,
}

pub fn router(queue: mpsc::Sender<Request>) -> Router {
    Router::new()
        .route("/embed", post(embed))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(queue)
}

/// A row of little-endian floats for each text.
async fn embed(
    State(queue): State<mpsc::Sender<Request>>,
    Json(Texts { texts }): Json<Texts>,
) -> Result<Bytes, (StatusCode, String)> {
    if !(1..=BATCH).contains(&texts.len()) {
        let message = format!("give 1 to {BATCH} texts, not {}", texts.len());
        return Err((StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    let (answer, answered) = oneshot::channel();
    let unavailable = |message: &str| (StatusCode::SERVICE_UNAVAILABLE, message.into());
    queue
        .try_send(Request { texts, answer })
        .map_err(|_| unavailable("the queue is full. Try again"))?;
    let rows = answered.await.map_err(|_| unavailable("the server is stopping"))?;
    rows.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("the model failed: {error}")))
}
