//! A mock host with one page of code, which logs everything that the decoder reports.

use std::cell::RefCell;

use hwtrace_cs_etm::CsEtm;
use hwtrace_plugin_api::*;

pub const CODE_START: u64 = 0x1000;
pub const PID: u32 = 7;

/// One entry of the log. Every work unit restates its time and context, so those are logged only
/// when they change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Logged {
    Step { start: u64, end: u64, taken: bool },
    Event(Event),
    Problem { kind: ProblemKind, count: u32, file_offset: u64, bytes: u64, address: u64 },
    Packet { offset: u64, text: String },
}

struct Machine<'a> {
    code: &'a [u8],
    blocks: &'a RefCell<Vec<Block>>,
}

impl<'a> HostTarget<'a> for Machine<'a> {
    fn locate(&mut self, whereabouts: &Whereabouts) -> Residence {
        let context = ContextId(whereabouts.tid << 8 | whereabouts.mode.0);
        Residence { context, space: 0, from: 0, until: u64::MAX }
    }

    fn region(&mut self, _: ContextId, address: u64) -> Region<'a> {
        let end = CODE_START + self.code.len() as u64;
        match address {
            ..CODE_START => Region { id: 0, start: 0, last: CODE_START - 1, code: Slice::EMPTY },
            _ if address >= end => Region { id: 1, start: end, last: u64::MAX, code: Slice::EMPTY },
            _ => Region { id: 2, start: CODE_START, last: end - 1, code: self.code.into() },
        }
    }

    fn define_block(&mut self, block: &Block) -> u32 {
        let mut blocks = self.blocks.borrow_mut();
        let known = blocks.iter().position(|known| known == block);
        known.unwrap_or_else(|| {
            blocks.push(*block);
            blocks.len() - 1
        }) as u32
    }
}

struct Log<'a> {
    blocks: &'a RefCell<Vec<Block>>,
    items: Vec<Logged>,
    time: Option<u64>,
    context: Option<u64>,
}

impl SinkTarget<'_> for Log<'_> {
    fn steps(&mut self, steps: Slice<'_, Step>) {
        self.items.extend(steps.iter().map(|step| {
            let Block { start, end, .. } = self.blocks.borrow()[step.block() as usize];
            Logged::Step { start, end, taken: step.taken() }
        }));
    }

    fn event(&mut self, event: &Event) {
        let before = match event.kind {
            EventKind::TIME => self.time.replace(event.value),
            EventKind::CONTEXT => self.context.replace(event.value),
            _ => None,
        };
        if before != Some(event.value) {
            self.items.push(Logged::Event(*event));
        }
    }

    fn rows(&mut self, _: &Rows<'_>) {
        unreachable!("no rows were asked for");
    }

    fn packets(&mut self, packets: &Packets<'_>) {
        let all = packets.text.text();
        let mut rest = &*all;
        for packet in packets.packets.iter() {
            let text;
            (text, rest) = rest.split_at(packet.text_len as usize);
            self.items.push(Logged::Packet { offset: packet.offset, text: text.to_owned() });
        }
    }

    fn problem(&mut self, problem: &Problem<'_>) {
        let Problem { kind, count, file_offset, bytes, address, .. } = *problem;
        self.items.push(Logged::Problem { kind, count, file_offset, bytes, address });
    }
}

/// One ETE with timestamps on perf's clock, and the PID in CONTEXTIDR.
#[derive(Clone, Copy)]
pub struct Setup {
    pub return_stack: bool,
    pub branch_broadcast: bool,
    pub speculation: u64,
    pub is_framed: bool,
    pub product: Product,
    pub unit_bytes: u64,
    pub batch_len: u64,
    pub until: u64,
    pub skipped_units: usize,
}

pub const RAW: Setup = Setup {
    return_stack: false,
    branch_broadcast: false,
    speculation: 0,
    is_framed: false,
    product: Product::FLOW,
    unit_bytes: u64::MAX,
    batch_len: 4096,
    until: u64::MAX,
    skipped_units: 0,
};
pub const TRACE_ID: u8 = 0x10;
pub const CHUNK_TIME: u64 = 1 << 40;

impl Setup {
    pub fn decode(&self, code: &[u8], data: &[u8]) -> Vec<Logged> {
        let configr =
            0x850 | u64::from(self.return_stack) << 12 | u64::from(self.branch_broadcast) << 3;
        let registers = [configr, TRACE_ID.into(), 0x0801_8ea1, 0x4100_fff0, 0x1088];
        let rest = [self.speculation, 0, 0x4773_5a13, 1];
        let words = [&[2, 1, 0, 0x5050_5050_5050_5050, 0, 9][..], &registers, &rest].concat();
        let info: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let flags = if self.is_framed { 0 } else { 0x100 };
        let chunk =
            Chunk { data: data.into(), time: CHUNK_TIME, flags, tid: NO_ID, ..Chunk::default() };
        let (chunks, clock) = ([chunk], Clock { time_mult: 1, ..Clock::default() });
        let trace =
            Trace { info: info[..].into(), chunks: chunks[..].into(), clock, ..Trace::default() };
        let request = Request {
            product: self.product,
            table: 0,
            columns: Slice::EMPTY,
            unit_bytes: self.unit_bytes,
            batch_len: self.batch_len,
            from: 0,
            until: self.until,
            wants_time: 1,
        };

        let table = DecoderTable::of::<CsEtm>();
        let session = table.open(&trace).unwrap();
        let blocks = &RefCell::default();
        let mut machine = Machine { code, blocks };
        let mut log = Log { blocks, items: Vec::new(), time: None, context: None };
        let mut decoder = session.decoder(request, Host::new(&mut machine)).unwrap();
        for unit in &session.plan(&request).unwrap()[self.skipped_units..] {
            decoder.decode(unit, &mut Sink::new(&mut log)).unwrap();
        }
        log.items
    }
}
