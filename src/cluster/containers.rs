//! Calls into running containers, through the API server. What a container says may be secret, so none of
//! it goes into an error.

use std::time::Duration;

use futures::{FutureExt, future::LocalBoxFuture};
use http::{Request, StatusCode, header::HOST};
use hyper_util::rt::TokioIo;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::{
    Api,
    api::{AttachParams, Portforwarder},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

use super::{Cluster, Error};
use crate::model::recipe::HttpCall;

/// A tenant's container can print without end.
const MAX_OUTPUT_BYTES: u64 = 256 * 1024;
/// The kubelet's word that nothing listens follows the end of the stream closely.
const ERROR_LAG: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Container<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    pub name: &'a str,
}

/// It has no `Debug`, so that the output cannot be logged.
pub enum ExecOutcome {
    Exited { code: i32, stdout: Vec<u8> },
    NoSuchProgram,
}

pub enum HttpOutcome {
    Answered(StatusCode),
    NotListening,
    /// The program took the request, and closed the connection.
    NoAnswer,
}

/// The tests' cluster in memory has no WebSockets, and implements this itself. The caller sets a time limit.
pub trait Containers {
    fn exec<'a>(
        &'a self,
        at: Container<'a>,
        command: &'a [String],
    ) -> LocalBoxFuture<'a, Result<ExecOutcome, Error>>;
    fn http<'a>(
        &'a self,
        at: Container<'a>,
        call: &'a HttpCall,
    ) -> LocalBoxFuture<'a, Result<HttpOutcome, Error>>;
}

impl Containers for Cluster {
    fn exec<'a>(
        &'a self,
        at: Container<'a>,
        command: &'a [String],
    ) -> LocalBoxFuture<'a, Result<ExecOutcome, Error>> {
        exec(self, at, command).boxed_local()
    }

    fn http<'a>(
        &'a self,
        at: Container<'a>,
        call: &'a HttpCall,
    ) -> LocalBoxFuture<'a, Result<HttpOutcome, Error>> {
        http(self, at, call).boxed_local()
    }
}

async fn exec(cluster: &Cluster, at: Container<'_>, command: &[String]) -> Result<ExecOutcome, Error> {
    let action = format!("run a command in pod {}", at.pod);
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), at.namespace);
    let started = pods.exec(at.pod, command, &AttachParams::default().container(at.name)).await;
    let mut process = started.map_err(|error| Error::from_kube(&action, &cluster.server, &error))?;

    let status = futures::future::OptionFuture::from(process.take_status());
    let (stdout, stderr, status) =
        tokio::join!(read_start(process.stdout()), read_start(process.stderr()), status);
    let program = command.first().map_or("", String::as_str);
    let outcome = status.flatten().and_then(|status| outcome_of(program, &status, stdout, &stderr));
    outcome.ok_or_else(|| Error::failed(&action, "the container or its kubelet went away"))
}

async fn read_start(stream: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut start = Vec::new();
    if let Some(mut stream) = stream {
        // If the stream breaks, the command's status is missing too.
        _ = (&mut stream).take(MAX_OUTPUT_BYTES).read_to_end(&mut start).await;
        _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    start
}

/// `None` if the command did not run to its end. A program that cannot be started is reported by containerd in
/// the status, and by CRI-O in the output.
fn outcome_of(program: &str, status: &Status, stdout: Vec<u8>, stderr: &[u8]) -> Option<ExecOutcome> {
    if status.status.as_deref() == Some("Success") {
        return Some(ExecOutcome::Exited { code: 0, stdout });
    }
    if says_cannot_start(status.message.as_deref().unwrap_or_default(), program)
        || says_cannot_start(&String::from_utf8_lossy(stderr), program)
    {
        return Some(ExecOutcome::NoSuchProgram);
    }
    let causes = status.details.as_ref()?.causes.as_ref()?;
    let exit = causes.iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"))?;
    Some(ExecOutcome::Exited { code: exit.message.as_ref()?.parse().ok()?, stdout })
}

/// Looks for the words of runc and of crun. They have to name this very program, since a check may refuse its
/// files in the same words about another, and no restart may follow a refusal.
fn says_cannot_start(text: &str, program: &str) -> bool {
    // Each layer that passes the message on may have escaped its quotes.
    let text = text.replace('\\', "");
    text.contains(&format!("exec: \"{program}\": ")) || text.contains(&format!("executable file `{program}`"))
}

/// kube's task would outlive a call that is given up.
struct Tunnel(Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A port-forward reaches a port on loopback, and passes a mesh. The reply's body is never read.
async fn http(cluster: &Cluster, at: Container<'_>, call: &HttpCall) -> Result<HttpOutcome, Error> {
    let action = format!("forward a port of pod {}", at.pod);
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), at.namespace);
    let opened = pods.portforward(at.pod, &[call.port]).await;
    let mut tunnel = Tunnel(opened.map_err(|error| Error::from_kube(&action, &cluster.server, &error))?);
    let (Some(stream), Some(dial_error)) = (tunnel.0.take_stream(call.port), tunnel.0.take_error(call.port))
    else {
        return Err(Error::undecodable(&action));
    };

    let request = Request::builder().method(&call.method).uri(call.path.clone());
    let request = request.header(HOST, format!("localhost:{}", call.port)).body(String::new());
    let request = request.map_err(|error| Error::failed(&action, error))?;
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut reply = std::pin::pin!(sender.send_request(request));
        tokio::select! {
            reply = &mut reply => reply,
            _ = connection => reply.await,
        }
    };
    if let Ok(reply) = exchange.await {
        return Ok(HttpOutcome::Answered(reply.status()));
    }
    match timeout(ERROR_LAG, dial_error).await {
        Ok(Some(_)) => Ok(HttpOutcome::NotListening),
        Ok(None) | Err(_) => Ok(HttpOutcome::NoAnswer),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The exit code of `nginx`, or `Some(None)` if it could not be started.
    fn code_of(status: Value, stderr: &str) -> Option<Option<i32>> {
        let status = serde_json::from_value(status).unwrap();
        let outcome = outcome_of("nginx", &status, Vec::new(), stderr.as_bytes())?;
        Some(if let ExecOutcome::Exited { code, .. } = outcome { Some(code) } else { None })
    }

    fn exit(code: &str) -> Value {
        json!({"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": code}]}})
    }

    fn failure(message: &str) -> Value {
        json!({"status": "Failure", "message": message})
    }

    #[test]
    fn what_the_program_misses_is_not_taken_for_a_missing_program() {
        for stderr in [
            r#"open() "/etc/a.conf" failed (2: no such file or directory)"#,
            r#"cannot load a plugin: exec: "helper": executable file not found in $PATH"#,
        ] {
            assert_eq!(code_of(exit("1"), stderr), Some(Some(1)), "{stderr}");
        }
        assert_eq!(code_of(failure("container is in CONTAINER_EXITED state"), ""), None);
    }

    #[test]
    fn a_program_that_cannot_be_started_is_known_by_the_words_of_the_runtime() {
        for text in [
            r#"exec: "nginx": executable file not found in $PATH"#,
            r#"exec: "nginx": permission denied"#,
            r#"exec: \"nginx\": stat nginx: no such file or directory"#,
            "executable file `nginx` not found in $PATH",
        ] {
            assert_eq!(code_of(failure(text), ""), Some(None), "{text}");
            assert_eq!(code_of(exit("255"), text), Some(None), "{text}");
        }
    }
}
