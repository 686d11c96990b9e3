//! Runs a recipe in one pod. Most programs stay Ready after refusing their files, so only the result tells.

use http::StatusCode;
use tokio::time::timeout;

use super::{CALL_TIMEOUT, Reloader, Setback};
use crate::{
    cluster::{Container, ExecOutcome, HttpOutcome},
    model::{
        Pod, Recipe,
        recipe::{Command, HttpCall, Trigger},
    },
};

impl Reloader<'_> {
    pub(super) async fn run_recipe(
        &self,
        recipe: &Recipe,
        container: Container<'_>,
        pod: &Pod,
    ) -> Result<(), Setback> {
        if let Some(check) = &recipe.check {
            self.run_command("check", check, container, pod).await?;
        }
        match &recipe.trigger {
            Trigger::Exec(command) => self.run_command("reload", command, container, pod).await,
            Trigger::Http(call) => self.send_request(call, container, pod).await,
            Trigger::Nothing => Ok(()),
        }
    }

    /// `role` names the command in a message.
    async fn run_command(
        &self,
        role: &str,
        command: &Command,
        container: Container<'_>,
        pod: &Pod,
    ) -> Result<(), Setback> {
        // An argument may hold a token.
        let what = format!("the recipe's {role} ({})", command.program());
        let called = timeout(CALL_TIMEOUT, self.containers.exec(container, command.words())).await;
        match called.map_err(|_| self.after_hang(&what, pod))?? {
            ExecOutcome::Exited { code: 0, .. } => Ok(()),
            // These are the codes of a shell, and of Docker, for a program that is missing or not executable.
            ExecOutcome::Exited { code: code @ (126 | 127), .. } => Err(Setback::CannotRun(format!(
                "{what} exited {code} in pod {}, which means that a program cannot be started",
                pod.name
            ))),
            ExecOutcome::Exited { code, .. } => {
                Err(Setback::Refused(format!("{what} exited {code} in pod {}", pod.name)))
            }
            ExecOutcome::NoSuchProgram => Err(Setback::CannotRun(format!(
                "container {} of pod {} has no program {}",
                container.name,
                pod.name,
                command.program()
            ))),
        }
    }

    async fn send_request(
        &self,
        call: &HttpCall,
        container: Container<'_>,
        pod: &Pod,
    ) -> Result<(), Setback> {
        // A query may hold a token.
        let what = format!("{} {}", call.method, call.path.path());
        let called = timeout(CALL_TIMEOUT, self.containers.http(container, call)).await;
        let status = match called.map_err(|_| self.after_hang(&what, pod))?? {
            HttpOutcome::Answered(status) => status,
            HttpOutcome::NotListening => {
                return Err(Setback::Unreachable(format!(
                    "nothing listens on port {} of pod {}",
                    call.port, pod.name
                )));
            }
            HttpOutcome::NoAnswer => return Err(self.after_hang(&what, pod)),
        };
        let message = format!("pod {} answered {what} with {}", pod.name, status.as_u16());
        match status {
            _ if status.is_success() => Ok(()),
            // The program has no such endpoint, or has it turned off, and has not looked at the files.
            StatusCode::UNAUTHORIZED
            | StatusCode::FORBIDDEN
            | StatusCode::NOT_FOUND
            | StatusCode::METHOD_NOT_ALLOWED => Err(Setback::CannotRun(message)),
            _ if pod.ready_since.is_none() && status == StatusCode::SERVICE_UNAVAILABLE => {
                Err(Setback::NotYet(message))
            }
            _ => Err(Setback::Refused(message)),
        }
    }

    /// The files may be what makes the call hang, so a restart on them must not follow.
    fn after_hang(&self, what: &str, pod: &Pod) -> Setback {
        let is_first_time = self.hung.borrow_mut().insert(pod.uid.clone());
        if is_first_time || pod.ready_since.is_none() {
            return Setback::NotYet(format!("{what} got no answer in pod {}", pod.name));
        }
        Setback::Refused(format!("{what} got no answer in pod {}, twice", pod.name))
    }
}
