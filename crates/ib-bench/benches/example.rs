//! A small key-value client's post and poll code under criterion: `cargo bench -p ib-bench`.

use criterion::{Criterion, Throughput};
use ib_bench::{Fill, Options, Queues, Rig, Rings};
use ib_verbs::{Buffer, CompletionQueue, Request, Result, SendQueue, WcStatus};

const BATCH: u32 = 16;

/// Asks for the value of `key`.
fn ask(send: &mut SendQueue, cq: &mut CompletionQueue, mut buffer: Buffer, key: u64) -> Result<()> {
    buffer.copy_from(&key.to_be_bytes())?;
    Ok(send.post(cq, Request::send(buffer).tag(key))?)
}

/// Takes back the buffers of a batch of sends, and counts the failures.
fn reap(cq: &mut CompletionQueue, free: &mut Vec<Buffer>) -> Result<u32> {
    let mut failures = 0;
    cq.poll_batch(BATCH as usize, |completion| {
        free.push(completion.finish().unwrap_or_else(|failure| {
            failures += 1;
            failure.into_inner()
        }));
    })?;
    Ok(failures)
}

/// Takes an answer, if there is one, and posts its buffer for another.
fn hear(Queues { recv, cq, .. }: &mut Queues) -> Result<Option<u64>> {
    let Some(completion) = cq.poll()? else { return Ok(None) };
    let answer = completion.finish()?;
    let value = answer.first_chunk().copied().map(u64::from_be_bytes);
    recv.post(cq, answer)?;
    Ok(value)
}

fn client(criterion: &mut Criterion) {
    for (name, rings) in [("mlx5", Rings::Mlx5), ("ipath", Rings::Ipath)] {
        let mut rig = Rig::new(&Options::default().rings(rings)).unwrap();
        let mut group = criterion.benchmark_group(name);

        group.bench_function("ask", |bench| {
            let code = |it: &mut Queues| {
                let buffer = it.buffer()?;
                ask(&mut it.send, &mut it.cq, buffer, 7)
            };
            bench.iter_custom(|calls| rig.time_posts(calls, 1, code).unwrap());
        });

        for (name, fill) in [("hear", Fill::receives(1, &[1; 64])), ("idle", Fill::nothing())] {
            group.bench_function(name, |bench| {
                bench.iter_custom(|calls| rig.time_polls(calls, fill, hear).unwrap());
            });
        }

        group.throughput(Throughput::Elements(BATCH.into()));
        for (name, status) in
            [("reap", WcStatus::SUCCESS), ("reap-flushed", WcStatus::WR_FLUSH_ERR)]
        {
            let fill = Fill::sends(BATCH).status(status);
            group.bench_function(name, |bench| {
                let code = |it: &mut Queues| reap(&mut it.cq, &mut it.buffers);
                bench.iter_custom(|calls| rig.time_polls(calls, fill, code).unwrap());
            });
        }
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    client(&mut criterion);
    criterion.final_summary();
}
