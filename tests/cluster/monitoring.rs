//! Metrics and notifications.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
    time::Duration,
};

use crate::support::*;
use crate::{APP, app, running_web, running_web_with, web};

#[test]
fn metrics_follow_restarts_holds_errors_and_watches() {
    let (t, operator) = running_web();
    operator.wait_metric(r#"freshen_workloads{state="fresh"}"#, 1.0);
    assert_eq!(operator.metric(r#"freshen_restarts_total{kind="Deployment"}"#), Some(0.0));
    operator.proxy.inject_times(1, "PATCH", "deployments", Fault::Status(500));
    t.edit(APP, "LEVEL", "2");
    operator.wait_metric(r#"freshen_restarts_total{kind="Deployment"}"#, 1.0);
    assert_eq!(operator.metric("freshen_restart_latency_seconds_count"), Some(1.0));
    assert_eq!(operator.metric(r#"freshen_api_errors_total{code="500"}"#), Some(1.0));

    t.delete(APP);
    operator.wait_metric(r#"freshen_workloads_stopped{reason="SourceMissing"}"#, 1.0);
    wait_until("the hold to age", || operator.metric("freshen_oldest_stale_seconds") >= Some(1.0));
    operator.proxy.inject("GET", "secrets", Fault::Status(403));
    operator.proxy.expire_watches("secrets");
    operator.wait_metric(r#"freshen_watch_healthy{resource="secrets"}"#, 0.0);
    operator.proxy.clear_faults();
    operator.wait_metric(r#"freshen_watch_healthy{resource="secrets"}"#, 1.0);

    let (_, page) = operator.http("/metrics").unwrap();
    assert!(!page.contains(&t.namespace) && !page.contains("web"), "{page}");
}

/// A webhook on loopback. It hands over the request line and the body of each request.
fn receiver() -> (String, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook/s3cret?key=t0ken", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<_> =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let body = serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
            stream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").unwrap();
            _ = sender.send((head[0].clone(), body));
        }
    });
    (url, requests)
}

#[test]
fn restarts_and_holds_are_sent_to_the_webhook() {
    let (url, requests) = receiver();
    let (t, _operator) = running_web_with(&[("--notify-url", &url)]);
    let next = || requests.recv_timeout(Duration::from_secs(60)).unwrap();
    t.edit(APP, "LEVEL", "2");
    let (line, body) = next();
    assert_eq!(line, "POST /hook/s3cret?key=t0ken HTTP/1.1");
    assert_eq!(
        [&body["reason"], &body["name"], &body["message"]],
        ["Restarted", "web", "restarted for configmap/app (LEVEL)"]
    );
    t.delete(APP);
    assert_eq!(next().1["reason"], "SourceMissing");
}

#[test]
fn a_receiver_that_hangs_or_is_gone_delays_no_restart_and_its_url_is_not_logged() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/s3cret", silent.local_addr().unwrap());
    let (t, operator) = running_web_with(&[("--notify-url", &url), ("--notify-format", "slack")]);
    t.edit(APP, "LEVEL", "2");
    t.wait_starts("web", 2);
    t.edit(APP, "LEVEL", "3");
    t.assert_started_with("web", "LEVEL", &["1", "2", "3"]);
    drop(silent);
    operator.wait_log(&["notifications are being lost"]);
    assert!(!operator.log().contains("s3cret"));

    let refused = t.freshen(&["run", "--notify-url", "hooks/s3cret"]);
    assert!(refused.code == Some(2) && !refused.stderr.contains("s3cret"), "{refused:?}");
}

#[test]
fn a_proxy_for_the_webhook_gets_its_credentials() {
    let (t, proxy) = (Scope::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let launch = t.operator().env("FRESHEN_NOTIFY_URL", "https://receiver.invalid/hook");
    let launch = launch.env("HTTPS_PROXY", &format!("http://user:p%40ss@{}", proxy.local_addr().unwrap()));
    let _operator = launch.env("NO_PROXY", "127.0.0.1").start();
    t.create(app("1"));
    t.deploy_tracked(web());
    t.edit(APP, "LEVEL", "2");
    proxy.set_nonblocking(true).unwrap();
    let (stream, _) = wait_for("a connection", || proxy.accept().map_err(|error| error.to_string()));
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    assert!(head.iter().any(|line| line.ends_with("Basic dXNlcjpwQHNz")), "{head:?}");
}
