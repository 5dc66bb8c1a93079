//! The cases of `ratios` under criterion. An iteration is one round, and an element is one call.

use benches::Peer;
use criterion::{Criterion, Throughput};

connectx_stand_in::interpose!();

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (peer, case) in Peer::ALL.into_iter().flat_map(|it| it.cases().map(move |case| (it, case)))
    {
        let mut group = criterion.benchmark_group(format!("{peer}/{case}"));
        group.throughput(Throughput::Elements(case.calls() as u64));
        for layer in [peer.stock(false), peer.stock(true), peer.ours().into()].concat() {
            match peer.workload(case, layer) {
                Ok(mut workload) => {
                    let mut rounds = |n| (0..n).map(|_| benches::time(&mut *workload).0).sum();
                    group.bench_function(layer.to_string(), |bench| bench.iter_custom(&mut rounds));
                }
                Err(error) => eprintln!("skipped {peer}/{case}/{layer}: {error:#}"),
            }
        }
    }
    criterion.final_summary();
}
