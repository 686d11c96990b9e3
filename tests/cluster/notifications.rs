//! Notifications to a webhook.

use std::{net::TcpListener, time::Duration};

use crate::support::*;
use crate::{APP, app, running_web_with, web};

fn accept(_: &Received) -> (&'static str, String) {
    ("204 No Content", String::new())
}

#[test]
fn restarts_and_holds_are_sent_to_the_webhook() {
    let receiver = MockServer::start(accept);
    let url = format!("{}/hook/s3cret?key=t0ken", receiver.url);
    let (t, _operator) = running_web_with(&[("--notify-url", &url)]);
    t.edit(APP, "LEVEL", "2");
    let restart = &receiver.wait_received(1)[0];
    assert_eq!(restart.head[0], "POST /hook/s3cret?key=t0ken HTTP/1.1");
    let body = restart.json();
    assert_eq!(
        [&body["reason"], &body["name"], &body["message"]],
        ["Restarted", "web", "restarted for configmap/app (LEVEL)"]
    );
    t.delete(APP);
    assert_eq!(receiver.wait_received(2)[1].json()["reason"], "SourceMissing");
}

#[test]
fn a_chat_gets_one_message_for_a_change_that_holds_many_however_long_it_is_rate_limited() {
    // That is more refusals than a failing receiver gets tries.
    const REFUSALS: usize = 6;
    let mut count = 0;
    let receiver = MockServer::start(move |request| {
        count += 1;
        if count > REFUSALS {
            return accept(request);
        }
        ("429 Too Many Requests\r\nretry-after: 1", String::new())
    });
    let t = Scope::new();
    let operator = t.operator().flag("--notify-url", &receiver.url).flag("--notify-format", "gchat").start();
    t.create(app("1"));
    for name in ["a", "b", "c"] {
        t.deploy_tracked(deployment(name).auto().env_from(APP));
    }
    t.delete(APP);

    let tries = receiver.wait_received(REFUSALS + 1);
    assert!(tries.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(1)), "{tries:?}");
    let message = &tries[REFUSALS].body;
    for part in ["3 workloads", APP, "deployment/a", "deployment/b", "deployment/c"] {
        assert!(message.contains(part), "{message}");
    }
    t.barrier();
    let about_app = receiver.received().iter().filter(|request| request.body.contains(APP)).count();
    assert_eq!(about_app, REFUSALS + 1);
    assert_eq!(operator.metric(r#"freshen_deliveries_lost_total{channel="notifications"}"#), Some(0.0));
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
    let t = Scope::new();
    let proxy = MockServer::start(|_| ("502 Bad Gateway", String::new()));
    let launch = t.operator().env("FRESHEN_NOTIFY_URL", "https://receiver.invalid/hook");
    let _operator = launch.env("HTTPS_PROXY", &proxy.url.replace("//", "//user:p%40ss@")).start();
    t.create(app("1"));
    t.deploy_tracked(web());
    t.edit(APP, "LEVEL", "2");
    let head = &proxy.wait_received(1)[0].head;
    assert!(head.iter().any(|line| line.ends_with("Basic dXNlcjpwQHNz")), "{head:?}");
}
