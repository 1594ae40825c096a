//! The CoreSight formatter, which merges sources into 16-byte frames.

const SLOTS: usize = 15;
const NULL_ID: u8 = 0;

#[derive(Clone, Copy)]
enum Slot {
    Id(u8),
    Data(u8),
}

/// Formats bursts of (trace ID, bytes), and fills the last frame from the null source.
pub fn frames(bursts: &[(u8, &[u8])]) -> Vec<u8> {
    let mut slots = Vec::new();
    for &(id, bytes) in bursts.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        slots.push(Slot::Id(id));
        slots.extend(bytes.iter().copied().map(Slot::Data));
    }
    if slots.len() % SLOTS != 0 {
        slots.push(Slot::Id(NULL_ID));
        slots.resize(slots.len().next_multiple_of(SLOTS), Slot::Data(0));
    }
    slots.chunks(SLOTS).flat_map(frame).collect()
}

/// Formats whole streams, taking from each in turn as many bytes as `burst` says.
pub fn interleave(streams: &[(u8, &[u8])], mut burst: impl FnMut() -> usize) -> Vec<u8> {
    let mut streams = streams.to_vec();
    let mut bursts = Vec::new();
    while !streams.is_empty() {
        for (id, rest) in &mut streams {
            let (now, later) = rest.split_at(burst().min(rest.len()));
            bursts.push((*id, now));
            *rest = later;
        }
        streams.retain(|(_, rest)| !rest.is_empty());
    }
    frames(&bursts)
}

/// An even byte is an ID, or data whose low bit moves to the last byte. For an ID, that bit of the
/// last byte says that the next byte still belongs to the old source.
fn frame(slots: &[Slot]) -> [u8; 16] {
    let mut frame = [0; 16];
    for (index, pair) in slots.chunks(2).enumerate() {
        let (even, odd, flag) = match *pair {
            [Slot::Id(id)] => (id << 1 | 1, 0, 0),
            [Slot::Id(id), Slot::Data(odd)] => (id << 1 | 1, odd, 0),
            [Slot::Data(odd), Slot::Id(id)] => (id << 1 | 1, odd, 1),
            [Slot::Data(even)] => (even & !1, 0, even & 1),
            [Slot::Data(even), Slot::Data(odd)] => (even & !1, odd, even & 1),
            _ => unreachable!("data follows every ID"),
        };
        frame[2 * index] = even;
        frame[2 * index + 1] |= odd;
        frame[SLOTS] |= flag << index;
    }
    frame
}
