//! Prints what one send costs to post and to poll in batches of each size, on both ring formats.
//!
//!     cargo run --release -p ib-bench --example batch_sizes

use ib_bench::{Fill, Options, Request, Result, Rig, Rings};

const REQUESTS: u32 = 1 << 14;

fn main() -> Result<()> {
    println!("rings  batch  post (ns)  poll (ns)");
    for (name, rings) in [("mlx5", Rings::Mlx5), ("ipath", Rings::Ipath)] {
        let mut rig = Rig::new(&Options::default().rings(rings))?;
        for size in [1, 4, 16, 64] {
            let (calls, mut batch) = ((REQUESTS / size).into(), Vec::new());
            let posting = rig.time_posts(calls, size, |it| {
                let rest = it.buffers.len() - size as usize;
                batch.extend(it.buffers.drain(rest..).map(Request::send));
                it.send.post_batch(&mut it.cq, &mut batch)
            })?;
            let polling = rig.time_polls(calls, Fill::sends(size), |it| {
                it.cq.poll_batch(size as usize, |done| it.buffers.extend(done.finish()))
            })?;
            let [post, poll] = [posting, polling].map(|it| it.as_nanos() as f64 / REQUESTS as f64);
            println!("{name:5}  {size:5}  {post:9.1}  {poll:9.1}");
        }
    }
    Ok(())
}
