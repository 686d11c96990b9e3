//! Measures an operator from outside, on a throwaway control plane. See `docs/performance.md`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod admission;
mod commands;
mod contender;
mod fleet;
mod footprint;
mod growth;
mod order;
mod safety;
mod site;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
struct Args {
    /// The binary to measure
    freshen: PathBuf,
    /// The work to do
    #[arg(long, value_delimiter = ',', default_value = "safety,admission,footprint,fleet,commands,large,applied,order,churn", value_parser = ["safety", "admission", "footprint", "fleet", "commands", "large", "applied", "order", "churn"])]
    work: Vec<String>,
    /// The command of another operator, to do the works `safety` and `fleet` too. It gets KUBECONFIG
    #[arg(long)]
    peer: Vec<String>,
    /// An annotation that a peer needs on each workload. Reloader's and Wave's are there already
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, requires = "peer")]
    peer_annotation: Vec<(String, String)>,
    /// Who does the work `safety`
    #[arg(long, value_delimiter = ',', default_value = "none,peers,freshen,shield,shield-defaults", value_parser = ["none", "peers", "freshen", "shield", "shield-defaults"])]
    contenders: Vec<String>,
    /// How long the churn lasts
    #[arg(long, default_value = "20")]
    churn_minutes: u64,
    /// The smaller number of readers for the work `order`; the larger is ten times that
    #[arg(long, default_value = "500")]
    order_readers: usize,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

fn main() {
    let args = Args::parse();
    let freshen = std::path::absolute(&args.freshen).unwrap();
    for work in &args.work {
        println!("\n== {work}");
        match &**work {
            "safety" => safety::run(&freshen, &args.contenders, &args.peer, &args.peer_annotation),
            "admission" => admission::run(&freshen),
            "footprint" => footprint::run(&freshen),
            "fleet" => fleet::run(&freshen, &args.peer, &args.peer_annotation),
            "commands" => commands::all(&freshen),
            "large" => growth::large(&freshen),
            "applied" => growth::applied(&freshen),
            "order" => order::run(&freshen, args.order_readers),
            _ => growth::churn(&freshen, args.churn_minutes),
        }
    }
}

/// Seconds, sorted.
struct Samples(Vec<f64>);

impl Samples {
    fn take(count: usize, measure: impl FnMut(usize) -> f64) -> Samples {
        let mut all: Vec<_> = (0..count).map(measure).collect();
        all.sort_by(f64::total_cmp);
        Samples(all)
    }

    fn columns<const N: usize>(rows: impl Iterator<Item = [f64; N]>) -> [Samples; N] {
        let rows: Vec<_> = rows.collect();
        std::array::from_fn(|column| Samples::take(rows.len(), |row| rows[row][column]))
    }

    fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() as f64 * share).ceil() as usize).max(1) - 1]
    }

    fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl std::fmt::Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| self.quantile(share) * 1000.0);
        write!(f, "{median:.1} ms ({least:.1} to {most:.1}, n={})", self.0.len())
    }
}

fn timed(work: impl FnOnce()) -> f64 {
    let began = std::time::Instant::now();
    work();
    began.elapsed().as_secs_f64()
}
