//! The real `freshen run`, behind a proxy of its own.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::cluster::{Cluster, kubeconfig};
use super::process::{Process, free_port, freshen_binary};
use super::proxy::Proxy;
use super::scope::Scope;
use super::shield::register_webhook;
use super::wait::wait_for;

/// An operator that has not started yet. Faults can already be set on its proxy.
pub struct Launch {
    pub proxy: Proxy,
    command: Command,
    flags: BTreeMap<String, String>,
    address: String,
    cluster: Arc<Cluster>,
}

impl Scope {
    /// An operator for this namespace only, with a short quiet time and the fullest log.
    pub fn operator(&self) -> Launch {
        self.operator_from(&freshen_binary())
    }

    /// The same, with another release's binary.
    pub fn operator_from(&self, binary: &std::path::Path) -> Launch {
        let proxy = Proxy::start(self.cluster.api.clone());
        let config = kubeconfig(json!({"server": proxy.url}), json!({}), &self.namespace);
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = self.cluster.command(binary);
        command.arg("run");
        Launch {
            proxy,
            command,
            flags: BTreeMap::new(),
            address: address.clone(),
            cluster: self.cluster.clone(),
        }
        .flag("--kubeconfig", &self.cluster.temp_file("kubeconfig", config).to_string_lossy())
        .flag("--namespaces", &self.namespace)
        .flag("--listen", &address)
        .flag("--settle", "300ms")
        .flag("--log-level", "trace")
    }
}

impl Launch {
    /// Sets a flag that takes a value, replacing the default.
    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.flags.insert(name.into(), value.into());
        self
    }

    /// Turns the shield on for these kinds of source, in the namespaces that the operator watches.
    pub fn shield(mut self, kinds: &str) -> Self {
        let namespaces: Vec<_> = self.flags.get("--namespaces").iter().flat_map(|it| it.split(',')).collect();
        let flags = register_webhook(&self.cluster, &namespaces);
        self.command.args(flags);
        self.flag("--shield", kinds)
    }

    pub fn without(mut self, flag: &str) -> Self {
        self.flags.remove(flag);
        self
    }

    pub fn arg(mut self, argument: &str) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Passes the flags set so far as their `FRESHEN_*` variables instead.
    pub fn flags_as_env(mut self) -> Self {
        for (flag, value) in std::mem::take(&mut self.flags) {
            self.command.env(format!("FRESHEN_{}", flag[2..].replace('-', "_").to_uppercase()), value);
        }
        self
    }

    /// Starts the operator and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Operator {
        let mut operator = self.spawn();
        operator.wait_ready();
        operator
    }

    /// Starts the operator without waiting.
    pub fn spawn(mut self) -> Operator {
        self.command.args(self.flags.iter().flat_map(|(name, value)| [name, value]));
        let process = Process::spawn(&mut self.command, self.cluster.temp_path("operator"));
        Operator { process, proxy: self.proxy, address: self.address, cluster: self.cluster }
    }
}

/// Dropping it kills the operator, and prints its log if the test is failing.
pub struct Operator {
    /// For its ID, its output, and signals such as `STOP` and `CONT`.
    pub process: Process,
    pub proxy: Proxy,
    address: String,
    cluster: Arc<Cluster>,
}

impl Operator {
    /// The status and body of a GET to the operator, or `None` if it does not answer.
    pub fn http(&self, path: &str) -> Option<(u16, String)> {
        http_get(&self.address, path)
    }

    pub fn http_status(&self, path: &str) -> Option<u16> {
        self.http(path).map(|(status, _)| status)
    }

    #[track_caller]
    /// The value of one series, written as `/metrics` writes it.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (_, page) = self.http("/metrics")?;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn wait_metric(&self, series: &str, value: f64) {
        wait_for(&format!("{series} to be {value}"), || match self.metric(series) {
            Some(found) if found == value => Ok(()),
            other => Err(format!("it is {other:?}")),
        });
    }

    pub fn wait_ready(&mut self) {
        wait_for("the operator to be ready", || {
            assert_eq!(self.process.exit_status(), None, "the operator ended");
            match self.http("/readyz") {
                Some((200, _)) => Ok(()),
                other => Err(format!("/readyz gave {other:?}")),
            }
        });
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// The log lines that contain all of `parts`.
    pub fn log_lines(&self, parts: &[&str]) -> Vec<String> {
        self.log()
            .lines()
            .filter(|line| parts.iter().all(|part| line.contains(part)))
            .map(String::from)
            .collect()
    }

    #[track_caller]
    pub fn wait_log(&self, parts: &[&str]) -> String {
        wait_for(&format!("a log line with {parts:?}"), || self.log_lines(parts).pop().ok_or("none".into()))
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait_for("the operator to end", || self.process.exit_status().ok_or("it is running".into()))
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process.signal("TERM");
        self.wait_exit()
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the end of the operator's log\n{}", self.process.stderr_tail(80));
        }
    }
}

/// The status and body of a GET, or `None` if there is no answer.
pub fn http_get(address: &str, path: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}
