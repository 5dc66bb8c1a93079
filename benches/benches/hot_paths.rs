//! The cases of `ratios` under criterion. An iteration is one round, and an element is one call.

use benches::{Case, Layer};
use criterion::{Criterion, Throughput};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for case in Case::ALL {
        let mut group = criterion.benchmark_group(case.to_string());
        group.throughput(Throughput::Elements(case.calls() as u64));
        for layer in [Layer::C].into_iter().chain(Layer::RUST) {
            match layer.workload(case) {
                Ok(mut workload) => {
                    let mut rounds = |n| (0..n).map(|_| benches::time(&mut *workload).0).sum();
                    group.bench_function(layer.to_string(), |bench| bench.iter_custom(&mut rounds));
                }
                Err(error) => eprintln!("skipped {case}/{layer}: {error:#}"),
            }
        }
    }
    criterion.final_summary();
}
