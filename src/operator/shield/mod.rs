//! The parts of the shield that do I/O. [`crate::decide`] has its rules.
//!
//! ```text
//! API server --> https --> admission --> a JSON patch for the pod
//!                  |           |
//!             certificate    copies <-- reconcile          collector --> deletes unused copies
//! ```

mod admission;
mod certificate;
mod collector;
pub mod copies;
mod https;

use std::net::SocketAddr;

pub use admission::Review;
pub use certificate::CertificateSource;
pub use https::HttpsServer;
use tokio::sync::mpsc::Receiver;

use super::Context;

/// Where and how the webhook is served.
pub struct WebhookOptions {
    pub listen: SocketAddr,
    pub certificate: CertificateSource,
}

/// How the reviews of new pods arrive.
pub struct Reviews {
    /// Tests send reviews without a socket, and have no server.
    pub server: Option<HttpsServer>,
    pub incoming: Receiver<Review>,
}

/// Never returns. Followers answer reviews too, and only the leader deletes copies.
pub async fn run(context: &Context, reviews: Option<Reviews>) {
    let Some(Reviews { server, incoming }) = reviews else { return std::future::pending().await };
    let serve = async {
        if let Some(server) = server {
            server.serve(context).await;
        }
    };
    futures::future::join3(serve, admission::answer_all(context, incoming), collector::run(context)).await;
}
