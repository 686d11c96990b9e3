//! Switches the operator between leader and follower, as [`super::leader`] wins and loses the Lease.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{sleep, timeout_at},
};

use super::{
    Context,
    leader::{Election, Term},
    state::Mode,
};

/// Never returns.
pub async fn run(context: &Context, election: Option<&mut Election>) {
    let (Some(election), Some(term)) = (election, &context.term) else { return std::future::pending().await };
    // A replica that cannot list would hold the Lease and decide nothing.
    while !context.state().watches.is_ready() {
        sleep(Duration::from_millis(100)).await;
    }
    futures::future::join(election.run(term, &context.metrics), follow_term(context, term.subscribe())).await;
}

async fn follow_term(context: &Context, mut term: watch::Receiver<Term>) {
    loop {
        let until = *term.borrow_and_update();
        let is_leader = context.is_within_term();
        let mode = if is_leader { Mode::Leader } else { Mode::Follower };
        if context.state().mode != mode {
            if is_leader {
                tracing::info!("became the leader");
            } else {
                tracing::warn!("no longer the leader: the Lease was not renewed in time");
            }
            context.update(|state| state.set_mode(mode, &context.rules));
        }
        match until {
            Some(until) if is_leader => _ = timeout_at(until, term.changed()).await,
            _ => _ = term.changed().await,
        }
    }
}
