//! Calls into containers, and the files that they see. Each source is mounted at `/etc/NAME`.
//!
//! The program's `check` fails on a value that begins with `bad`. Its `reload` takes the values from its files,
//! and it exits and never comes back on one that begins with `hang`.

use std::{rc::Rc, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};
use http::StatusCode;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use super::{
    kubelet,
    pod::{Outcome, Pod},
    resource::{Key, Resource},
    sources::{self, Values, source_key},
    world::World,
};
use crate::{
    cluster::{Container, Containers, Error, ExecOutcome, HttpOutcome},
    model::recipe::HttpCall,
};

/// What a workload's image has, and how its program behaves.
#[derive(Clone, Default)]
pub struct Image {
    pub lacks: &'static [&'static str],
    /// This many calls of the reload hang.
    pub hangs: usize,
    /// Its kubelets do not have the latest values until this time.
    pub kubelet_lags_until: Duration,
    /// When each reload was, and in which pod.
    pub reloads: Vec<(Duration, String)>,
}

pub type ContainerCall = Box<dyn FnOnce(&mut World)>;

/// Hands each call to the rig, which has the world.
pub struct FakeContainers(pub UnboundedSender<ContainerCall>);

impl FakeContainers {
    /// `None` from `call` hangs.
    async fn ask<T: 'static>(&self, call: impl FnOnce(&mut World) -> Option<T> + 'static) -> T {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send(Box::new(move |world| _ = reply.send(call(world))));
        match answer.await {
            Ok(Some(answer)) => answer,
            Ok(None) | Err(_) => std::future::pending().await,
        }
    }
}

impl Containers for FakeContainers {
    fn exec<'a>(
        &'a self,
        at: Container<'a>,
        command: &'a [String],
    ) -> LocalBoxFuture<'a, Result<ExecOutcome, Error>> {
        let (key, command) = (Key::new(Resource::Pod, at.namespace, at.pod), command.to_vec());
        self.ask(move |world| world.exec(&key, &command)).boxed_local()
    }

    /// The program answers as Prometheus does.
    fn http<'a>(
        &'a self,
        at: Container<'a>,
        call: &'a HttpCall,
    ) -> LocalBoxFuture<'a, Result<HttpOutcome, Error>> {
        async move {
            if call.path != "/-/reload" {
                return Ok(HttpOutcome::Answered(StatusCode::NOT_FOUND));
            }
            for command in ["check", "reload"] {
                if !matches!(self.exec(at, &[command.into()]).await?, ExecOutcome::Exited { code: 0, .. }) {
                    return Ok(HttpOutcome::Answered(StatusCode::INTERNAL_SERVER_ERROR));
                }
            }
            Ok(HttpOutcome::Answered(StatusCode::OK))
        }
        .boxed_local()
    }
}

impl World {
    /// Has the workload's container mount a source, and reload by `recipe`.
    pub fn mount(&mut self, name: &str, source: &str, recipe: &str) {
        let Key { resource, name: source, .. } = source_key(source);
        let volume = match resource {
            Resource::Secret => json!({"name": source, "secret": {"secretName": source}}),
            _ => json!({"name": source, "configMap": {"name": source}}),
        };
        let push =
            |list: &mut Value, item| *list = sources::items(list).iter().cloned().chain([item]).collect();
        self.update(name, |object| {
            let spec = &mut object["spec"]["template"]["spec"];
            push(&mut spec["volumes"], volume);
            push(
                &mut spec["containers"][0]["volumeMounts"],
                json!({"name": source, "mountPath": format!("/etc/{source}")}),
            );
        });
        self.annotate(name, "reload", recipe);
    }

    pub fn image(&mut self, name: &str) -> &mut Image {
        &mut self.workloads.get_mut(name).unwrap().image
    }

    /// An edit of a pod makes its kubelet refresh the files.
    pub(super) fn annotate_pod(&mut self, key: &Key, annotations: &Value) {
        let (name, index) = self.locate_pod(key);
        let workload = self.workloads.get_mut(&name).unwrap();
        let pod = &mut workload.pods[index];
        Rc::make_mut(&mut pod.manifest)["metadata"]["annotations"] = annotations.clone();
        if self.store.now >= workload.image.kubelet_lags_until
            && let (Some(run), Ok(files)) =
                (&mut pod.run, sources::read(&self.store, &key.namespace, &pod.manifest["spec"]))
        {
            run.files = files;
        }
    }

    fn exec(&mut self, key: &Key, command: &[String]) -> Option<Result<ExecOutcome, Error>> {
        let is_running =
            |pod: &Pod| pod.key == *key && matches!(pod.outcome(), Some(Outcome::Ready | Outcome::Unready));
        let Some(workload) =
            self.workloads.values_mut().find(|workload| workload.pods.iter().any(is_running))
        else {
            return Some(Err(Error::Failed {
                action: "exec".into(),
                cause: "the container is not running".into(),
            }));
        };
        let pod = workload.pods.iter_mut().find(|pod| pod.key == *key)?;
        let files = pod.run.as_ref()?.files.clone();
        let has = |prefix| files.values().any(|value| value.starts_with(prefix));
        let exit = |code| Some(Ok(ExecOutcome::Exited { code, stdout: b"secret output".into() }));

        match command[0].as_str() {
            program if workload.image.lacks.contains(&program) => Some(Ok(ExecOutcome::NoSuchProgram)),
            "sha256sum" => {
                Some(Ok(ExecOutcome::Exited { code: 0, stdout: sha256sum(&files, &command[1..]).into() }))
            }
            "check" => exit(i32::from(has("bad"))),
            _ if workload.image.hangs > 0 => {
                workload.image.hangs -= 1;
                None
            }
            _ => {
                workload.image.reloads.push((self.store.now, key.name.clone()));
                if has("hang") {
                    kubelet::start(pod, files.clone(), self.nodes[pod.node], &mut self.store);
                } else {
                    pod.run.as_mut()?.values.clone_from(&files);
                }
                exit(0)
            }
        }
    }
}

fn sha256sum(files: &Values, paths: &[String]) -> String {
    let mut listing = String::new();
    for path in paths {
        if let Some(value) = files.get(&path.trim_start_matches("/etc/").replace('/', ":")) {
            listing.extend(Sha256::digest(value).iter().map(|byte| format!("{byte:02x}")));
            listing += &format!("  {path}\n");
        }
    }
    listing
}
