//! The flags that `run` and `restart` share for reloading in place.

use std::{path::PathBuf, time::Duration};

use super::files::read_text;
use crate::{
    manifest,
    model::{Recipe, parse_duration},
};

#[derive(clap::Args)]
pub struct ReloadArgs {
    /// A YAML list of the recipes that freshen.dev/reload may name
    #[arg(long, env = "FRESHEN_RELOAD_RECIPES", value_name = "FILE")]
    reload_recipes: Option<PathBuf>,

    /// The longest that a kubelet takes to update mounted files; a reload waits this long if the image has no sha256sum
    #[arg(long, env = "FRESHEN_KUBELET_DELAY", default_value = "90s", value_name = "DURATION", value_parser = parse_duration)]
    pub kubelet_delay: Duration,
}

impl ReloadArgs {
    /// `None` if no file is given.
    pub fn read_file(&self) -> Result<Option<Vec<Recipe>>, String> {
        let Some(path) = &self.reload_recipes else { return Ok(None) };
        let text = read_text(path).map_err(|error| error.to_string());
        let recipes = text.and_then(|text| manifest::recipes(&text));
        recipes.map(Some).map_err(|error| format!("--reload-recipes {}: {error}", path.display()))
    }
}
