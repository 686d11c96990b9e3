//! Lists and watches against a scripted API server, on tokio's paused clock.

use std::{
    cell::RefCell,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::model::{Object, ResourceVersion, Time};

#[derive(Clone)]
enum Reply {
    /// This status and body, and the end of the body after so many seconds.
    Body(u16, String, u64),
    Hang,
}

/// Serves as an empty list, and as an object.
fn at_version(version: u64) -> Reply {
    let body = json!({"metadata": {"resourceVersion": version.to_string()}, "items": []});
    Reply::Body(200, body.to_string(), 0)
}

fn refusal(code: u16, message: &str) -> Reply {
    Reply::Body(code, json!({"status": "Failure", "code": code, "message": message}).to_string(), 0)
}

fn quiet_for(seconds: u64) -> Reply {
    Reply::Body(200, String::new(), seconds)
}

fn event(kind: &str, object: Value) -> Reply {
    Reply::Body(200, format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"), 50)
}

/// A cluster that answers by the request's URI and the seconds since it began, and the URIs so far.
fn scripted(script: impl Fn(&str, u64) -> Reply + Send + 'static) -> (Cluster, Arc<Mutex<Vec<String>>>) {
    let (began, uris) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&uris);
    let server = tower::service_fn(move |request: Request<Body>| {
        let uri = request.uri().to_string();
        let reply = script(&uri, began.elapsed().as_secs());
        log.lock().unwrap().push(uri);
        async move {
            let Reply::Body(code, text, seconds) = reply else { return std::future::pending().await };
            let end = stream::once(sleep(Duration::from_secs(seconds))).map(|()| String::new());
            let frames = stream::iter([text])
                .chain(end)
                .map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
            let response = Response::builder().status(code).header("date", "Thu, 01 Jan 1970 01:00:00 GMT");
            response.body(StreamBody::new(frames))
        }
    });
    let clock = Clock::Simulated { time: Time::default(), instant: began };
    (Cluster::with_client(kube::Client::new(server, "default"), "test".into(), clock), uris)
}

fn is_watch(uri: &str) -> bool {
    uri.contains("watch=true")
}

enum Watched {
    Pods,
    Namespace,
}

/// What a watch reports within `seconds`, apart from the objects and the start of each list.
async fn updates(
    watched: Watched,
    seconds: u64,
    script: impl Fn(&str, u64) -> Reply + Send + 'static,
) -> String {
    let (cluster, _) = scripted(script);
    let seen = RefCell::new(Vec::new());
    let note = async |update: WatchUpdate<Object>| match update {
        WatchUpdate::Listing | WatchUpdate::Found(_) | WatchUpdate::Changed(_) => {}
        WatchUpdate::Failed(_) => seen.borrow_mut().push("Failed".to_owned()),
        other => seen.borrow_mut().push(format!("{other:?}")),
    };
    let watch = async {
        match watched {
            Watched::Pods => cluster.watch(&Collection::pods(), note).await,
            Watched::Namespace => cluster.watch_namespace("shop", note).await,
        }
    };
    _ = timeout(Duration::from_secs(seconds), watch).await;
    seen.take().join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_fails_and_then_hangs_recovers_only_once_it_is_answered() {
    for watched in [Watched::Pods, Watched::Namespace] {
        let seen = updates(watched, 70, |uri, second| match second {
            _ if !is_watch(uri) => at_version(7),
            0 => refusal(500, "broken"),
            1..10 => Reply::Hang,
            _ => quiet_for(50),
        });
        let seen = seen.await;
        assert!(seen.ends_with("Listed Failed Listed Failed Listed Recovered"), "{seen}");
        assert_eq!(seen.matches("Recovered").count(), 1, "{seen}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_hangs_or_goes_silent_fails_in_bounded_time() {
    for (reply, seconds) in [(Reply::Hang, 16), (quiet_for(9999), 56)] {
        for watched in [Watched::Pods, Watched::Namespace] {
            let reply = reply.clone();
            let script = move |uri: &str, _| if is_watch(uri) { reply.clone() } else { at_version(7) };
            assert_eq!(updates(watched, seconds, script).await, "Listed Failed Listed");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_accepted_and_ends_at_once_fails_and_backs_off() {
    for reply in [quiet_for(0), event("ERROR", json!({"code": 500})), event("ERROR", json!({"code": 410}))] {
        let script = move |uri: &str, _| if is_watch(uri) { reply.clone() } else { at_version(7) };
        let seen = updates(Watched::Pods, 60, script).await;
        assert!(seen.contains("Failed") && !seen.contains("Recovered"), "{seen}");
        assert!(seen.matches("Listed").count() < 12, "{seen}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_watch_resumes_without_a_new_list() {
    let seen = updates(Watched::Pods, 100, |uri, second| match second {
        _ if !is_watch(uri) => at_version(7),
        50 => refusal(429, "slow down"),
        _ => quiet_for(50),
    });
    let seen = seen.await;
    assert!(seen.starts_with("Listed Failed") && seen.ends_with("Failed Recovered"), "{seen}");
    assert_eq!(seen.matches("Listed").count(), 1, "{seen}");
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_however_the_connection_ends() {
    for (lasts, restored_version, expected) in [
        (20, 432, "Listed VersionsReset Listed"),
        (50, 432, "Listed VersionsReset Listed"),
        (9999, 432, "Listed Failed VersionsReset Listed Recovered"),
        // The restored etcd has already passed the old version.
        (20, 2000, "Listed Listed"),
    ] {
        let seen = updates(Watched::Pods, 200, move |uri, second| {
            if is_watch(uri) {
                return quiet_for(if second == 0 { lasts } else { 50 });
            }
            at_version(if second == 0 { 1958 } else { restored_version })
        });
        assert_eq!(seen.await, expected, "after {lasts} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_watch_tells_a_restore_from_a_lagging_cache() {
    for (stored, expected) in [(432, "Listed VersionsReset Listed"), (1958, "Listed Listed")] {
        let seen = updates(Watched::Namespace, 70, move |uri, second| {
            if is_watch(uri) {
                let cached = if second == 0 { "1958" } else { "432" };
                return event("ADDED", json!({"metadata": {"resourceVersion": cached}}));
            }
            at_version(if second == 0 { 1958 } else { stored })
        });
        assert_eq!(seen.await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_may_not_be_watched_is_polled() {
    let script = |uri: &str, _| if is_watch(uri) { refusal(403, "no") } else { at_version(7) };
    assert_eq!(updates(Watched::Namespace, 50, script).await, "Listed Listed Listed");
}

#[tokio::test(start_paused = true)]
async fn twenty_idle_watches_share_one_probe_a_minute() {
    let (cluster, uris) = scripted(|uri, _| if is_watch(uri) { quiet_for(50) } else { at_version(7) });
    let pods = Collection::pods();
    let watches = (0..20).map(|_| cluster.watch(&pods, async |_| {}));
    _ = timeout(Duration::from_secs(310), futures::future::join_all(watches)).await;
    assert_eq!(uris.lock().unwrap().iter().filter(|uri| !is_watch(uri)).count(), 20 + 6);
}

#[tokio::test(start_paused = true)]
async fn the_list_of_a_watch_sets_the_clock_of_every_clone() {
    let (cluster, _) = scripted(|uri, _| if is_watch(uri) { Reply::Hang } else { at_version(7) });
    _ = timeout(Duration::from_secs(1), cluster.clone().watch(&Collection::pods(), async |_| {})).await;
    assert_eq!(cluster.now().to_string(), "1970-01-01T01:00:01Z");
}

#[tokio::test]
async fn collections_share_an_etcd_only_if_their_versions_never_decrease() {
    for (pods, nodes, expected) in [(7, 7, true), (7, 900, false), (900, 7, false), (0, 0, false)] {
        let (cluster, _) =
            scripted(move |uri, _| at_version(if uri.contains("pods") { pods } else { nodes }));
        assert_eq!(cluster.shares_etcd(&[Collection::pods(), Collection::nodes()]).await, Ok(expected));
    }
}

#[tokio::test]
async fn only_an_unavailable_version_falls_back_to_the_latest() {
    for (code, message, falls_back) in [
        (410, "too old resource version", true),
        (504, "Timeout: Too large resource version: 900, current: 7", true),
        (500, "Too large resource version: 900, current: 7", true),
        (500, "etcdserver: mvcc: required revision is a future revision", true),
        (500, "etcdserver: leader changed", false),
    ] {
        let (cluster, _) =
            scripted(
                move |uri, _| if uri.contains("Exact") { refusal(code, message) } else { at_version(7) },
            );
        let (pods, wanted) = (Collection::pods(), ResourceVersion(900));
        let listed = cluster.list(&pods, Some(wanted), |_: Object| {}).await;
        assert_eq!(listed.ok(), falls_back.then_some(ResourceVersion(7)), "{message}");
        let exact = cluster.list_exactly(&pods, wanted, |_: Object| {}).await;
        assert_eq!(exact.ok(), falls_back.then_some(false), "{message}");
    }
}
