//! Running Helm.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::object::is_core;
use crate::{cluster::Connection, model::text};

/// These variables would give Helm another cluster or user than the checks had.
const CONNECTION_OVERRIDES: [&str; 4] =
    ["HELM_KUBEAPISERVER", "HELM_KUBETOKEN", "HELM_KUBEASUSER", "HELM_KUBEASGROUPS"];

pub struct Helm {
    program: PathBuf,
    connection: Connection,
    /// The user's `--values` and `--set` flags.
    value_flags: Vec<String>,
    /// The values that the release has so far, as JSON.
    pub(super) kept_values: Option<String>,
    /// Helm's errors may quote a manifest, so these are replaced in them. The longest come first.
    secret_values: Vec<String>,
}

impl Helm {
    pub fn new(program: PathBuf, connection: Connection, value_flags: Vec<String>) -> Result<Helm, String> {
        for name in CONNECTION_OVERRIDES {
            if std::env::var_os(name).is_some_and(|value| !value.is_empty()) {
                return Err(format!("freshen cannot follow {name}; put that in a kubeconfig context"));
            }
        }
        Ok(Helm { program, connection, value_flags, kept_values: None, secret_values: Vec::new() })
    }

    /// Keeps the values of `object`, if it is a Secret, out of errors, both encoded and plain.
    pub(super) fn redact_values_of(&mut self, object: &Value) {
        if !is_core(object, "Secret") {
            return;
        }
        let maps = ["data", "stringData"].into_iter().filter_map(|field| object[field].as_object());
        for value in maps.flat_map(|map| map.values()).map(text) {
            let decoded = STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let forms = [value.to_owned(), STANDARD.encode(value)].into_iter().chain(decoded);
            // Anything shorter is part of too many words.
            self.secret_values.extend(forms.filter(|form| form.len() > 3));
        }
        self.secret_values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    pub(super) fn check_version(&self) -> Result<(), String> {
        let version = self.run(&["version", "--short"], "")?;
        let numbers: Vec<u32> =
            version.trim_start_matches('v').split('.').map_while(|number| number.parse().ok()).collect();
        if numbers < vec![3, 17] {
            return Err(format!("{} is not Helm 3.17 or later; give --helm", self.program.display()));
        }
        Ok(())
    }

    pub(super) fn get(&self, what: &[&str], release: &str, revision: u32) -> Result<String, String> {
        self.run(&[&["get"], what, &[release, &format!("--revision={revision}")]].concat(), "")
    }

    /// The release that [`Helm::release`] would make, with its manifest and its chart.
    pub(super) fn dry_run(&self, upgrade: bool, release: &str, chart: &Path) -> Result<Value, String> {
        let reply = self.release(upgrade, release, chart, &["--dry-run=server", "--output=json"])?;
        serde_json::from_str(&reply).map_err(|_| "Helm's dry run printed no JSON".into())
    }

    /// Installs or upgrades the release. Hooks are not run, since they may delete or restart anything.
    /// `--take-ownership` is safe, because the plan has checked who owns each object.
    pub(super) fn release(
        &self,
        upgrade: bool,
        release: &str,
        chart: &Path,
        flags: &[&str],
    ) -> Result<String, String> {
        // A bare name could be taken for a chart in a repository.
        let chart = Path::new(".").join(chart).display().to_string();
        let mut arguments =
            if upgrade { vec!["upgrade", "--reset-values", "--history-max=0"] } else { vec!["install"] };
        arguments.extend([release, &chart, "--no-hooks", "--skip-crds", "--take-ownership"]);
        if self.kept_values.is_some() {
            arguments.push("--values=-");
        }
        arguments.extend(self.value_flags.iter().map(String::as_str).chain(flags.iter().copied()));
        self.run(&arguments, self.kept_values.as_deref().unwrap_or_default())
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut command = Command::new(&self.program);
        command.args(arguments).env_remove("HELM_KUBECONTEXT").env_remove("HELM_DEBUG");
        let Connection { kubeconfig, context, namespace, as_user, as_groups } = &self.connection;
        command.args(namespace.iter().map(|name| format!("--namespace={name}")));
        command.args(context.iter().map(|name| format!("--kube-context={name}")));
        command.args(as_user.iter().map(|name| format!("--kube-as-user={name}")));
        command.args(as_groups.iter().map(|name| format!("--kube-as-group={name}")));
        command.args(kubeconfig.iter().flat_map(|path| ["--kubeconfig".as_ref(), path.as_os_str()]));
        let cannot_run =
            |error| format!("cannot run {}: {error}; install Helm, or give --helm", self.program.display());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot_run)?;
        // If Helm ends without reading, its own message says why.
        if let Some(mut stdin) = child.stdin.take() {
            _ = stdin.write_all(input.as_bytes());
        }
        let output = child.wait_with_output().map_err(cannot_run)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let mut message = String::from_utf8_lossy(&output.stderr).into_owned();
        for value in &self.secret_values {
            message = message.replace(value, "(hidden)");
        }
        // An error is printed as one line.
        let message = message.trim().replace('\n', " ");
        Err(format!("helm {} failed ({}): {message}", arguments.first().unwrap_or(&""), output.status))
    }
}
