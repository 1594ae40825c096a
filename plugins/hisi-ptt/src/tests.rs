//! Properties that hold for any bytes, however the work is cut up and ordered.

use std::sync::Mutex;

use hwtrace_plugin_api::{
    AUX_TRUNCATED, Block, Chunk, ContextId, Event, Host, HostTarget, Packets, Plan, Plugin,
    Problem, Product, Region, Request, Residence, Rows, Setting, Sink, SinkTarget, Slice, Step,
    Trace, Whereabouts,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::session::HisiPtt;

struct NoCode;

impl<'a> HostTarget<'a> for NoCode {
    fn locate(&mut self, _: &Whereabouts) -> Residence {
        unreachable!()
    }

    fn region(&mut self, _: ContextId, _: u64) -> Region<'a> {
        unreachable!()
    }

    fn define_block(&mut self, _: &Block) -> u32 {
        unreachable!()
    }
}

/// A line for each row, packet and problem.
struct Lines(Vec<String>);

impl SinkTarget<'_> for Lines {
    fn steps(&mut self, _: Slice<'_, Step>) {
        unreachable!()
    }

    fn event(&mut self, _: &Event) {
        unreachable!()
    }

    fn rows(&mut self, rows: &Rows<'_>) {
        for row in 0..rows.len as usize {
            let cells = rows.columns.iter().map(|it| (it.present[row], it.values[row]));
            self.0.push(format!("{} {:?}", rows.chunk, cells.collect::<Vec<_>>()));
        }
    }

    fn packets(&mut self, packets: &Packets<'_>) {
        let text = packets.text.text();
        let mut rest = &*text;
        for packet in packets.packets.iter() {
            let (line, later) = rest.split_at(packet.text_len as usize);
            self.0.push(format!("{} {} {line}", packets.chunk, packet.offset));
            rest = later;
        }
    }

    fn problem(&mut self, problem: &Problem<'_>) {
        self.0.push(format!("{problem:?}"));
    }
}

/// Decodes the units in an order that `shuffle` picks, and returns the output in trace order.
fn decode(trace: &Trace<'_>, request: Request<'_>, shuffle: usize, threads: usize) -> Vec<String> {
    let session = HisiPtt::open(trace).unwrap();
    let mut units = Vec::new();
    session.plan(&request, &mut Plan::new(&mut units)).unwrap();
    let mut output: Vec<_> = units.iter().map(|_| Lines(Vec::new())).collect();
    let mut jobs: Vec<_> = units.iter().zip(&mut output).enumerate().collect();
    jobs.sort_by_key(|(index, _)| index.wrapping_mul(shuffle));

    let jobs = Mutex::new(jobs.into_iter());
    let next = || jobs.lock().unwrap().next();
    let work = || {
        let mut host = NoCode;
        let mut decoder = session.decoder(request, Host::new(&mut host)).unwrap();
        for (_, (unit, lines)) in std::iter::from_fn(next) {
            decoder.decode(unit, &mut Sink::new(lines)).unwrap();
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    output.into_iter().flat_map(|lines| lines.0).collect()
}

/// Sixteen bytes, mostly 4DW reads and completions. They use few tags, so that many of them match.
/// The requesters are a root port and two devices.
fn slot() -> impl Strategy<Value = [u32; 4]> {
    let (time, tag) =
        (0..0x800_u32, (0..3_u32, 0..3_u32).prop_map(|(bus, tag)| bus << 24 | tag << 8));
    prop_oneof![
        4 => (time.clone(), tag.clone()).prop_map(|(time, tag)| [2 << 11 | time, tag, 0x1000, 0]),
        4 => (time, tag, 4..=8_u32).prop_map(|(time, tag, due)| [0x9400_0800 | time, due, tag, 0]),
        3 => any::<[u32; 3]>().prop_map(|[prefix, dw0, dw1]| [u32::MAX, prefix, dw0, dw1]),
        1 => any::<[u32; 4]>(),
        1 => Just([0; 4]),
    ]
}

/// A chunk's bytes, which may end inside an entry, and whether trace was lost after it.
fn chunk() -> impl Strategy<Value = (Vec<u8>, bool)> {
    let cut = prop_oneof![4 => Just(0), 1 => 0..400_usize];
    (vec(slot(), 0..40), cut, prop::bool::weighted(0.2)).prop_map(|(slots, cut, lost)| {
        let mut bytes: Vec<_> = slots.concat().into_iter().flat_map(u32::to_le_bytes).collect();
        bytes.truncate(bytes.len().saturating_sub(cut));
        (bytes, lost)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn output_does_not_depend_on_units_or_batches_or_their_order(
        contents in vec(chunk(), 1..8),
        unit_bytes in 5..300_u64,
        batch_len in 1..9_u64,
        shuffle in prop_oneof![Just(1), any::<usize>()],
        threads in 1..5_usize,
        direction in select(&["2", "3"][..]),
        time in select(&["counter", "delta"][..]),
    ) {
        let chunks: Vec<_> = (0..).zip(&contents).map(|(index, (bytes, lost))| Chunk {
            data: Slice::new(bytes),
            flags: if *lost { AUX_TRUNCATED } else { 0 },
            queue: index / 4,
            ..Chunk::default()
        }).collect();
        let columns: Vec<u32> = (0..20).collect();
        let jobs = [
            ("4dw", Product::RECORDS, 0),
            ("4dw", Product::RECORDS, 1),
            ("4dw", Product::PACKETS, 0),
            ("8dw", Product::RECORDS, 0),
            ("8dw", Product::PACKETS, 0),
        ];
        for (format, product, table) in jobs {
            let options = [("format", format), ("direction", direction), ("time", time), ("root_bus", "0")]
                .map(|(name, value)| Setting { name: name.into(), value: value.into() });
            let (chunks, options) = (Slice::new(&chunks), Slice::new(&options));
            let trace = Trace { chunks, options, ..Trace::default() };
            let whole = Request {
                product,
                table,
                columns: Slice::new(&columns),
                unit_bytes: u64::MAX,
                batch_len: u64::MAX,
                from: 0,
                until: u64::MAX,
                wants_time: 1,
            };
            let split = Request { unit_bytes, batch_len, ..whole };
            prop_assert_eq!(decode(&trace, split, shuffle, threads), decode(&trace, whole, 1, 1));
        }
    }
}
