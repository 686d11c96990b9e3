//! Kubeconfigs that kubectl takes.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::Path,
    sync::mpsc,
    thread,
};

use crate::support::*;

fn admin_kubeconfig(t: &Scope) -> Value {
    serde_json::from_slice(&fs::read(t.cluster.kubeconfig(&t.namespace)).unwrap()).unwrap()
}

/// Runs a command that makes a few requests, with these variables.
fn status(t: &Scope, kubeconfig: impl AsRef<Path>, variables: &[(&str, &str)]) -> Output {
    let mut command = t.command(&freshen_binary(), &["status"]);
    t.spawn(command.env("KUBECONFIG", kubeconfig.as_ref()).envs(variables.iter().copied())).finish()
}

/// A SOCKS5 proxy that leads only to `upstream`. It hands over the `user:password` of each connection.
fn socks_proxy(upstream: String) -> (String, mpsc::Receiver<Option<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (sender, logins) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(login) = socks_handshake(&client) else { continue };
            _ = sender.send(login);
            let server = TcpStream::connect(&upstream).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    _ = io::copy(&mut from, &mut to);
                    _ = to.shutdown(Shutdown::Write);
                });
            }
        }
    });
    (address, logins)
}

/// The server's side of RFC 1928 and RFC 1929.
fn socks_handshake(mut stream: &TcpStream) -> io::Result<Option<String>> {
    const PASSWORD_METHOD: u8 = 2;
    let read = move |length: u8| {
        let mut bytes = vec![0; length.into()];
        { stream }.read_exact(&mut bytes).map(|()| bytes)
    };
    let methods = read(read(2)?[1])?;
    let mut login = None;
    if methods.contains(&PASSWORD_METHOD) {
        stream.write_all(&[5, PASSWORD_METHOD])?;
        let user = read(read(2)?[1])?;
        let password = read(read(1)?[0])?;
        login = String::from_utf8([user, password].join(&b':')).ok();
        stream.write_all(&[1, 0])?;
    } else {
        stream.write_all(&[5, 0])?;
    }
    // The request is for an IPv4 address and a port.
    read(10)?;
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(login)
}

#[test]
fn a_socks5_proxy_url_is_used_with_its_password_whatever_no_proxy_says() {
    let t = Scope::new();
    let mut config = admin_kubeconfig(&t);
    let server = text(&config["clusters"][0]["cluster"]["server"]).trim_start_matches("https://").to_owned();
    for (credentials, expected) in [("", None), ("me:p%40ss@", Some("me:p@ss"))] {
        let (address, logins) = socks_proxy(server.clone());
        config["clusters"][0]["cluster"]["proxy-url"] = format!("socks5://{credentials}{address}").into();
        status(&t, t.cluster.temp_file("kubeconfig", &config), &[("NO_PROXY", "127.0.0.1")]).success();
        assert_eq!(logins.try_recv().unwrap().as_deref(), expected);
    }
}

#[test]
fn a_missing_file_in_the_list_is_skipped_and_loopback_needs_no_proxy() {
    let t = Scope::new();
    let files = [t.cluster.temp_path("absent"), t.cluster.kubeconfig(&t.namespace)];
    let proxy = MockServer::start(|_| ("502 Bad Gateway", String::new()));
    status(&t, std::env::join_paths(files).unwrap(), &[("HTTPS_PROXY", &proxy.url)]).success();
}

#[test]
fn an_expired_oidc_token_is_refreshed_once_and_saved_for_kubectl() {
    // Its claims are {"exp":1}.
    const EXPIRED: &str = "e30.eyJleHAiOjF9.c2ln";
    let t = Scope::new();
    // A ServiceAccount's token is a JSON Web Token that the API server accepts.
    t.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}}));
    let id_token = t.kubectl(&["create", "token", "reader"]).success().trim().to_owned();
    let user = format!("system:serviceaccount:{}:reader", t.namespace);
    t.grant(&user, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]));
    wait_until("the right to apply", || {
        t.kubectl(&["auth", "can-i", "list", "pods", "--as", &user]).code == Some(0)
    });

    // The client has no secret, and the issuer wants its name in the form.
    let tokens = json!({"id_token": id_token, "refresh_token": "second"});
    let issuer = MockServer::start(move |request| {
        if request.head[0].starts_with("GET /.well-known/openid-configuration ") {
            let endpoint = format!("http://{}/token", request.header("host").unwrap());
            return ("200 OK", json!({"token_endpoint": endpoint}).to_string());
        }
        match request.body.as_str() {
            "grant_type=refresh_token&refresh_token=first&client_id=cli" => ("200 OK", tokens.to_string()),
            _ => ("400 Bad Request", String::new()),
        }
    });
    let with_tokens = |id_token: &str, refresh_token: &str| {
        let settings = json!({
            "idp-issuer-url": issuer.url, "client-id": "cli", "id-token": id_token, "refresh-token": refresh_token,
        });
        let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
        kubeconfig(admin_kubeconfig(&t)["clusters"][0]["cluster"].take(), user, &t.namespace).to_string()
    };

    let path = t.cluster.temp_file("kubeconfig", with_tokens(EXPIRED, "first"));
    status(&t, &path, &[]).success();
    assert_eq!(fs::read_to_string(&path).unwrap(), with_tokens(&id_token, "second"));
    status(&t, &path, &[]).success();
    assert_eq!(issuer.received().len(), 3, "{:?}", issuer.received());

    let refused = status(&t, t.cluster.temp_file("kubeconfig", with_tokens(EXPIRED, "revoked")), &[]);
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("log in again") && !refused.stderr.contains("revoked"), "{refused:?}");
}
