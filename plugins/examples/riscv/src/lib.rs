//! An hwtrace plugin for RISC-V N-Trace: one hart's instruction flow in each buffer.
#![forbid(unsafe_code)]

mod isa;
mod message;
mod walker;

use std::fmt::Write;
use std::io::Read;

use hwtrace_plugin_api::*;

use isa::RiscV;
use message::{Content, Message, Messages, Progress, Target};
use walker::{Fault, Walker};

register!(
    "riscv-ntrace",
    NTrace,
    InstructionSetTable::of::<RiscV<64>>(),
    InstructionSetTable::of::<RiscV<32>>(),
    ElfImporterTable::of::<NTrace>(),
);

/// The thread that a raw buffer is given.
const HART: u32 = 1;
/// How many steps a repeated message is announced to have in each turn.
const STEPS_PER_TURN: u64 = 1 << 12;

struct NTrace;

impl Plugin for NTrace {
    const MATCHER: Matcher<'static> = Matcher::new(&[Str::new("ntrace*")], &[]);

    fn open<'a>(trace: &'a Trace<'a>) -> Result<Box<dyn Session + 'a>> {
        match trace.info_words().first() {
            Some(&xlen @ (32 | 64)) => Ok(Box::new(Harts { trace, xlen: xlen as u8 })),
            _ => Err("the first word of the trace's info is not an XLEN of 32 or 64".into()),
        }
    }
}

/// Reads a probe's raw buffer, with its program in `--elf`.
impl ElfImporter for NTrace {
    const FORMAT: &'static str = "ntrace";

    fn recognises(request: &ImportRequest<'_>) -> bool {
        request.path().extension().is_some_and(|extension| extension == "ntrace")
    }

    fn import(
        request: &ImportRequest<'_>,
        import: &mut Import<'_>,
        _: &mut ElfLoader<'_>,
    ) -> Result<()> {
        let program = request.elf_files.first().ok_or("give the program that ran with --elf")?;
        let mut start = [0; 5];
        std::fs::File::open(program.path())?.read_exact(&mut start)?;
        // The last of those bytes is the ELF class: 1 for 32 bits, and 2 for 64.
        import.info((32 * u64::from(start[4])).to_le_bytes()[..].into());
        import.queue(&FileRange::whole(request.path()), 0);
        import.thread(HART, "hart0".into());
        Ok(())
    }
}

struct Harts<'a> {
    trace: &'a Trace<'a>,
    xlen: u8,
}

impl Session for Harts<'_> {
    fn describe(&self, description: &mut Description<'_>) {
        for queue in queues(&self.trace.chunks) {
            let cpu = self.trace.chunks[queue.start].cpu;
            description.source(&Source { name: Str::new("N-Trace"), cpu, trace_id: NO_ID });
        }
        description.offer(OFFERS_FLOW | OFFERS_PACKETS);
    }

    /// Units are cut anywhere within a run of chunks that continue each other.
    fn plan(&self, request: &Request<'_>, plan: &mut Plan<'_>) -> Result<()> {
        let chunks = self.trace.chunks.as_slice();
        for (queue, source) in queues(chunks).zip(0..) {
            let mut start = queue.start;
            for run in chunks[queue].chunk_by(|_, next| next.flags & CHUNK_CONTINUES != 0) {
                let units =
                    Unit::split(chunks, start..start + run.len(), source, request.unit_bytes);
                units.iter().for_each(|unit| plan.unit(unit));
                start += run.len();
            }
        }
        Ok(())
    }

    fn decoder<'a>(
        &'a self,
        request: Request<'a>,
        host: Host<'a>,
    ) -> Result<Box<dyn Decoder + 'a>> {
        if request.product == Product::PACKETS {
            return Ok(Box::new(Lister(self.trace.chunks.as_slice())));
        }
        let walker = Walker::new(host, self.xlen, request.batch_len as usize);
        Ok(Box::new(Follower { trace: self.trace, walker, state: State::Stopped, last: None }))
    }
}

struct Lister<'a>(&'a [Chunk<'a>]);

impl Decoder for Lister<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let (mut packets, mut chunk) = (PacketWriter::default(), unit.start.chunk);
        for message in Messages::new(self.0, unit.start).take_while(|it| it.start < unit.end) {
            if message.start.chunk != chunk || packets.pending() >= 1024 {
                packets.flush(sink, std::mem::replace(&mut chunk, message.start.chunk) as usize);
            }
            let describe = |text: &mut String| _ = write!(text, "{:x?}", message.content());
            packets.push(message.start.offset as usize, &message.bytes, describe);
        }
        packets.flush(sink, chunk as usize);
        Ok(())
    }
}

enum State {
    Following,
    Stopped,
    /// The bytes up to the next sync point are added to this.
    Lost(Problem<'static>),
}

struct Follower<'a> {
    trace: &'a Trace<'a>,
    walker: Walker<'a>,
    state: State,
    /// The message that a repeat refers to.
    last: Option<Progress>,
}

impl Decoder for Follower<'_> {
    /// A unit owns the sync points that start in it, each with all that follows up to the next. That
    /// next message also says how the flow got there, so both of its units read it.
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let messages = Messages::new(self.trace.chunks.as_slice(), unit.start);
        let mut is_owner = messages.is_at_start;
        self.state = State::Stopped;
        for message in messages {
            let (content, is_past_end) = (message.content(), message.start >= unit.end);
            if let Content::Progress(Progress { target: Target::Full(address), .. }) = content {
                if matches!(self.state, State::Following) {
                    self.take(&message, content, sink);
                }
                self.report_loss(sink);
                if is_past_end {
                    self.walker.flush(sink);
                    return Ok(());
                }
                self.walker.sync(address, &self.whereabouts(message.start), sink);
                (self.state, self.last, is_owner) = (State::Following, None, true);
            } else if is_owner {
                self.take(&message, content, sink);
            } else if is_past_end {
                break;
            }
        }
        self.stop(State::Stopped, sink);
        Ok(())
    }
}

impl Follower<'_> {
    fn whereabouts(&self, at: Position) -> Whereabouts {
        let chunk = &self.trace.chunks[at.chunk as usize];
        let tid = if self.trace.attr.is_empty() { HART } else { chunk.tid };
        Whereabouts { time: at.as_time(), cpu: chunk.cpu, tid, mode: Mode::USER }
    }

    fn take(&mut self, message: &Message, content: Content, sink: &mut Sink<'_>) {
        let len = message.bytes.len() as u64;
        let outcome = match (&mut self.state, content) {
            (_, Content::Other) => Ok(()),
            (State::Lost(problem), _) => return problem.bytes += len,
            (_, Content::Overflow) => Err((ProblemKind::OVERFLOW, "", NO_ADDRESS)),
            (State::Stopped, _) => Err((ProblemKind::UNSYNCHRONISED, "", NO_ADDRESS)),
            (State::Following, _) => self.follow(content, sink),
        };
        if let Err((kind, detail, address)) = outcome {
            let at =
                self.trace.chunks[message.start.chunk as usize].file_offset + message.start.offset;
            self.stop(
                State::Lost(Problem { address, ..Problem::new(kind, detail, at, len) }),
                sink,
            );
        }
    }

    fn follow(&mut self, content: Content, sink: &mut Sink<'_>) -> Result<(), Fault> {
        let bad = (ProblemKind::BAD_PACKET, "a message is not valid N-Trace", NO_ADDRESS);
        if let Content::History { times: times @ 2.., .. } | Content::Repeat(times) = content {
            self.walker.event(Event::new(EventKind::REPEAT, times * STEPS_PER_TURN), sink);
        }
        match content {
            Content::Progress(progress) => {
                self.walker.follow(progress, sink)?;
                self.last = Some(progress);
                if let Target::Nowhere = progress.target {
                    self.stop(State::Stopped, sink);
                }
            }
            Content::Count(count) => self.walker.count_offset += count as i64,
            Content::History { history, times } => {
                (0..times).try_for_each(|_| self.walker.walk(None, history, false, sink))?;
            }
            Content::Repeat(times) => {
                let mut again = self.last.ok_or(bad)?;
                if let Target::Relative(difference) = &mut again.target {
                    *difference = 0;
                }
                (0..times).try_for_each(|_| self.walker.follow(again, sink))?;
            }
            _ => return Err(bad),
        }
        Ok(())
    }

    /// Ends the flow, or the loss, that was going on.
    fn stop(&mut self, next: State, sink: &mut Sink<'_>) {
        if matches!(self.state, State::Following) {
            self.walker.event(Event::new(EventKind::GAP, 0).at(self.walker.pc), sink);
        }
        self.report_loss(sink);
        self.state = next;
    }

    fn report_loss(&mut self, sink: &mut Sink<'_>) {
        if let State::Lost(problem) = &self.state {
            sink.problem(problem);
            self.state = State::Stopped;
        }
    }
}
