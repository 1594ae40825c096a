//! Counts the instructions of a trace, on the threads that decode it.
//!
//! `count_instructions CAPTURE [SYMFS [THREADS]]`

use hwtrace_api::{Host, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (mut host, mut options) = (Host::new(), Options::default());
    let path = args.next().ok_or("name a capture")?;
    options.code.symfs = args.next().map(Into::into);
    if let Some(threads) = args.next() {
        host.tuning.threads = threads.parse()?;
    }
    let counts = host.open(path, options)?.fold_blocks(0, |count: &mut u64, run| {
        *count += run.blocks().map(|(block, _)| u64::from(block.instructions)).sum::<u64>();
    })?;
    println!("{}", counts.value.iter().sum::<u64>());
    Ok(())
}
