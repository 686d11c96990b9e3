//! The flags that choose a cluster, and names within it.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Failure, files::read_text};
use crate::{
    cluster::{Cluster, ConnectError, Connection},
    manifest,
    model::{Kinds, kinds::Row},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The namespace; for `run`, freshen's own [default: the context's]
    #[arg(short, long, global = true, env = "FRESHEN_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// The kubeconfig file [default: as kubectl finds it; in a pod, its service account]
    #[arg(long, global = true, env = "FRESHEN_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, env = "FRESHEN_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// Act as this user, as in system:serviceaccount:shop:ci
    #[arg(long = "as", global = true, env = "FRESHEN_AS", value_name = "USER")]
    as_user: Option<String>,

    /// Act as a member of this group too; it may be repeated
    #[arg(
        long = "as-group",
        global = true,
        env = "FRESHEN_AS_GROUP",
        value_name = "GROUP",
        requires = "as_user"
    )]
    as_groups: Vec<String>,

    /// A YAML list of further kinds, each with group, version, kind, plural and the path of its template
    #[arg(long, global = true, env = "FRESHEN_KINDS_FILE", value_name = "FILE")]
    kinds_file: Option<PathBuf>,
}

impl ClusterArgs {
    pub async fn open(&self) -> Result<Cluster, ConnectError> {
        self.connection().open().await
    }

    pub fn connection(&self) -> Connection {
        let ClusterArgs { namespace, kubeconfig, context, as_user, as_groups, .. } = self.clone();
        Connection { kubeconfig, context, namespace, as_user, as_groups }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The default namespace of a command that reads only files, and so has no kubeconfig to take one from.
    pub fn namespace_for_files(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// The built-in kinds, and those of `--kinds-file`.
    pub fn kinds(&self) -> Result<Kinds, Failure> {
        let mut kinds = Kinds::default();
        if let Some(path) = &self.kinds_file {
            add_kinds_from(path, &mut kinds).map_err(|error| format!("{}: {error}", path.display()))?;
        }
        Ok(kinds)
    }
}

/// A row for a kind that is known already replaces it.
fn add_kinds_from(path: &Path, kinds: &mut Kinds) -> Result<(), Failure> {
    for document in manifest::documents(&read_text(path)?) {
        let rows = Option::<Vec<Row>>::deserialize(document?.value)?;
        for row in rows.unwrap_or_default() {
            let kind = row.into_kind()?;
            kinds.0.retain(|known| *known != kind);
            kinds.0.push(kind);
        }
    }
    Ok(())
}

/// Parses the name of a namespace.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.len() > 63 || !is_dns_label(name) {
        return Err("a namespace's name has lower-case letters, digits and '-'");
    }
    Ok(name.to_owned())
}

/// Parses the name of an object.
pub fn name(text: &str) -> Result<String, &'static str> {
    if text.len() > 253 || !text.split('.').all(is_dns_label) {
        return Err("a name has lower-case letters, digits, '-' and '.'");
    }
    Ok(text.to_owned())
}

fn is_dns_label(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}
