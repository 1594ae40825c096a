//! Writes Perfetto's trace format: a `Trace` message of `TracePacket`s with track events.

use hwtrace_capture::Result;
use hwtrace_capture::text::printable;
use prost::Message;
use rustc_hash::FxHashMap;

use super::short_message::ShortMessage;
use crate::destination::Destination;
use crate::output_buffer::OutputBuffer;

const TRACE_PACKET_TAG: u32 = 1;
// Fields of a `TracePacket`.
const TIMESTAMP_TAG: u32 = 8;
const SEQUENCE_TAG: u32 = 10;
const TRACK_EVENT_TAG: u32 = 11;
const SEQUENCE_FLAGS_TAG: u32 = 13;
// Fields of a `TrackEvent`.
const TYPE_TAG: u32 = 9;
const NAME_TAG: u32 = 10;
const TRACK_TAG: u32 = 11;
const COUNTER_VALUE_TAG: u32 = 44;

const SEQUENCE: u32 = 1;
const INCREMENTAL_STATE_CLEARED: u32 = 1;
const NEEDS_INCREMENTAL_STATE: u32 = 2;

/// Any packet but an event, which [`PerfettoWriter::event`] writes.
#[derive(Message)]
struct TracePacket {
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "12")]
    interned_data: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct InternedData {
    #[prost(message, repeated, tag = "2")]
    event_names: Vec<EventName>,
}

#[derive(Message)]
struct EventName {
    #[prost(uint64, tag = "1")]
    iid: u64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    parent_uuid: u64,
    #[prost(message, optional, tag = "8")]
    counter: Option<CounterDescriptor>,
}

#[derive(Message)]
struct ProcessDescriptor {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(string, tag = "6")]
    process_name: String,
}

#[derive(Message)]
struct ThreadDescriptor {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(int64, tag = "2")]
    tid: i64,
    #[prost(string, tag = "5")]
    thread_name: String,
}

#[derive(Message)]
struct CounterDescriptor {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Track(u64);

/// The text of an event, as the trace has interned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InternedName(u32);

pub enum TrackKind {
    Plain,
    Child(Track),
    Process { pid: u32 },
    Thread { pid: u32, tid: u32 },
    Counter,
}

#[derive(Clone, Copy)]
pub enum TimelineEvent {
    Begin(InternedName),
    End,
    Instant(InternedName),
    Count(f64),
}

pub struct PerfettoWriter {
    output: OutputBuffer,
    names: FxHashMap<String, InternedName>,
    tracks: u64,
    /// How many calls and intervals of counters its users have drawn.
    pub drawn: u64,
}

impl PerfettoWriter {
    pub fn new(out: Destination) -> Self {
        let mut writer = Self {
            output: OutputBuffer::new(out),
            names: FxHashMap::default(),
            tracks: 0,
            drawn: 0,
        };
        let sequence_flags = INCREMENTAL_STATE_CLEARED;
        writer.packet(TracePacket { sequence_flags, ..TracePacket::default() });
        writer
    }

    fn packet(&mut self, packet: TracePacket) {
        let packet = TracePacket { trusted_packet_sequence_id: SEQUENCE, ..packet };
        prost::encoding::message::encode(TRACE_PACKET_TAG, &packet, &mut self.output.bytes);
    }

    pub fn name(&mut self, text: &str) -> InternedName {
        if let Some(&name) = self.names.get(text) {
            return name;
        }
        let name = InternedName(self.names.len() as u32 + 1);
        self.names.insert(text.to_owned(), name);
        let event_names = vec![EventName { iid: name.0.into(), name: printable(text).into() }];
        let interned_data = Some(InternedData { event_names });
        self.packet(TracePacket { interned_data, ..TracePacket::default() });
        name
    }

    /// A track that is still to be [described](Self::describe).
    pub fn new_track(&mut self) -> Track {
        self.tracks += 1;
        Track(self.tracks)
    }

    pub fn track(&mut self, name: &str, kind: TrackKind) -> Track {
        let track = self.new_track();
        self.describe(track, name, kind);
        track
    }

    /// Gives a track its name, or a new one.
    pub fn describe(&mut self, Track(uuid): Track, name: &str, kind: TrackKind) {
        let name = printable(name).into_owned();
        let mut track = TrackDescriptor { uuid, ..TrackDescriptor::default() };
        match kind {
            TrackKind::Plain => track.name = name,
            TrackKind::Child(Track(parent)) => (track.name, track.parent_uuid) = (name, parent),
            TrackKind::Counter => (track.name, track.counter) = (name, Some(CounterDescriptor {})),
            TrackKind::Process { pid } => {
                let pid = pid.cast_signed();
                track.process = Some(ProcessDescriptor { pid, process_name: name });
            }
            TrackKind::Thread { pid, tid } => {
                let (pid, tid) = (pid.cast_signed(), tid.into());
                track.thread = Some(ThreadDescriptor { pid, tid, thread_name: name });
            }
        }
        self.packet(TracePacket { track_descriptor: Some(track), ..TracePacket::default() });
    }

    /// Writes a `TracePacket` that has a `TrackEvent`.
    #[inline]
    pub fn event(&mut self, Track(track): Track, time: u64, event: TimelineEvent) {
        let (kind, name) = match event {
            TimelineEvent::Begin(name) => (1, Some(name)),
            TimelineEvent::End => (2, None),
            TimelineEvent::Instant(name) => (3, Some(name)),
            TimelineEvent::Count(_) => (4, None),
        };
        ShortMessage::append(&mut self.output.bytes, TRACE_PACKET_TAG, |packet| {
            packet.number(TIMESTAMP_TAG, time);
            packet.number(SEQUENCE_TAG, SEQUENCE.into());
            packet.message(TRACK_EVENT_TAG, |fields| {
                fields.number(TYPE_TAG, kind);
                name.inspect(|name| fields.number(NAME_TAG, name.0.into()));
                fields.number(TRACK_TAG, track);
                if let TimelineEvent::Count(value) = event {
                    fields.double(COUNTER_VALUE_TAG, value);
                }
            });
            if name.is_some() {
                packet.number(SEQUENCE_FLAGS_TAG, NEEDS_INCREMENTAL_STATE.into());
            }
        });
    }

    /// Writes the buffered packets out, once there are enough.
    pub fn drain(&mut self) -> Result<()> {
        self.output.drain_if_full();
        self.output.status()
    }

    pub fn commit(self) -> Result<()> {
        self.output.into_destination()?.commit()
    }
}
