//! Times flowgate beside its baselines, on private servers. docs/performance.md has the method.
//!
//! `cargo bench --bench speed -- [SCENARIO...]` runs those scenarios, or all of them.

mod baselines;
mod cpu;
mod drain;
mod history;
mod housekeeping;
mod lanes;
mod latency;
mod operator;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/flowgate/rig/mod.rs"]
mod rig;
mod size;
mod soak;
mod throughput;

use rig::{Rig, Servers, Settings};

/// The baselines get the allocator that flowgate has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One of each server, with their stock settings.
pub struct Bench {
    servers: Servers,
    /// Each figure is the median of this many.
    rounds: usize,
}

impl Bench {
    /// A fresh namespace with no worker running.
    async fn rig(&self, settings: Settings<'_>) -> Rig {
        let urls = ["AMQP", "REDIS", "DATABASE"]
            .map(|server| (format!("{server}_URL"), self.servers.url(server)));
        let urls = urls.iter().map(|(name, url)| (name.as_str(), url.as_str()));
        let rig = Rig::idle(&Vec::from_iter(urls.chain(settings.iter().copied()))).await;
        rig.redis::<()>(&["FLUSHALL"]);
        rig
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[tokio::main]
async fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, name] = &words[..]
        && flag == "--baseline"
    {
        return baselines::run(name).await.unwrap();
    }
    let rounds = std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().unwrap());
    let bench = Bench { servers: Servers::with(&["rabbitmq", "redis", "postgres"]).await, rounds };
    macro_rules! scenarios {
        ($($module:ident::$name:ident),*) => {{
            let known = [$(stringify!($name)),*];
            assert!(words.iter().all(|word| known.contains(&word.as_str())), "the scenarios are {known:?}");
            $(if words.is_empty() || words.iter().any(|word| word == stringify!($name)) {
                println!("\n{}", stringify!($name));
                $module::$name(&bench).await;
            })*
        }};
    }
    scenarios!(
        throughput::headline,
        throughput::commands,
        throughput::shapes,
        throughput::rerun,
        throughput::distance,
        throughput::stored,
        size::size,
        lanes::plain,
        lanes::backfill,
        lanes::pods,
        lanes::partitions,
        latency::latency,
        latency::overtake,
        latency::idle,
        housekeeping::cleanup,
        housekeeping::many_runs,
        housekeeping::publish,
        operator::operator,
        soak::soak
    );
}
