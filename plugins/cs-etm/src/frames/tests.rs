use super::*;

/// ID 0x10, then 0x11 after one more byte, then 0x10 again from the next frame.
const MIXED: [u8; 16] = [0x21, 1, 2, 3, 0x23, 5, 6, 7, 8, 9, 10, 11, 12, 13, 0x21, 0b0000_0110];
const PLAIN: [u8; 16] = [20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 0b1000_0001];
const PLAIN_DATA: [u8; 15] = [21, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 35];

/// The stream of `id`, and its length at each barrier.
fn deformat(data: &[u8], framing: Framing, id: u8, step: usize) -> (DeformattedStream, Vec<usize>) {
    let (mut streams, mut barriers) = (vec![DeformattedStream::default(); IDS], Vec::new());
    let index = BoundaryIndex::new();
    for start in (0..data.len()).step_by(step) {
        let frames = Frames::new(data, framing, &index);
        frames.deformat(start..start + step, &mut streams, |streams, _, at_barrier| {
            barriers.extend(at_barrier.then_some(streams[usize::from(id)].bytes().len()));
        });
    }
    (streams.swap_remove(id.into()), barriers)
}

fn extract(data: &[u8], framing: Framing, id: u8, step: usize) -> DeformattedStream {
    deformat(data, framing, id, step).0
}

#[test]
fn delayed_id_leaves_one_byte_with_the_old_source() {
    let data = [MIXED, PLAIN, PLAIN].concat();
    let stream = extract(&data, Framing::Memory, 0x10, 48);
    assert_eq!(stream.bytes(), [&[1, 3, 3, 5][..], &PLAIN_DATA, &PLAIN_DATA].concat());
    assert_eq!([0, 3, 4, 18, 19].map(|index| stream.offset_of(index, &mut 0)), [1, 5, 16, 30, 32]);
    assert_eq!(extract(&data, Framing::Memory, 0x11, 48).bytes(), [6, 7, 8, 9, 10, 11, 12, 13]);
}

#[test]
fn barrier_resets_the_stream_and_forgets_the_id() {
    let data = [MIXED, BARRIER.0.to_le_bytes(), PLAIN, MIXED].concat();
    for step in [16, 64] {
        let (stream, barriers) = deformat(&data, Framing::Memory, 0x10, step);
        assert_eq!((stream.bytes(), barriers), (&[1, 3, 3, 5, 1, 3, 3, 5][..], vec![4]));
    }
}

#[test]
fn every_framing_gives_the_same_bytes_however_it_is_split() {
    let memory = [MIXED.to_vec(), PLAIN.repeat(70), MIXED.to_vec()].concat();
    let mut port = vec![0x21, 0x55, 0x55];
    for (index, frame) in memory.chunks(16).enumerate() {
        port.extend(FSYNC.repeat(usize::from(index % 9 == 0)));
        port.extend([&frame[..6], &[0xff, 0x7f].repeat(index % 3), &frame[6..]].concat());
    }
    let dstream: Vec<u8> = port.chunks(504).collect::<Vec<_>>().join(&[0x23; 8][..]);
    let expected = [&[1, 3, 3, 5][..], &PLAIN_DATA.repeat(70), &[1, 3, 3, 5]].concat();
    for (data, framing) in
        [(memory, Framing::Memory), (port, Framing::Port), (dstream, Framing::Dstream)]
    {
        for step in [1, 7, 16, 100, 4096] {
            assert_eq!(extract(&data, framing, 0x10, step).bytes(), expected, "{framing:?} {step}");
        }
    }
}

#[test]
fn the_id_and_the_alignment_outlast_long_stretches_that_give_neither() {
    let (plain, hsyncs) = (PLAIN.repeat(1000), [0xff, 0x7f].repeat(3 * LOOK_BACK));
    let memory = [&MIXED[..], &plain, &PLAIN, &plain].concat();
    // The port is silent at first, then pauses within a frame, and then idles between two.
    let (head, tail) = PLAIN.split_at(6);
    let (silence, idle) = (vec![0; 2 * LOOK_BACK + 1], FSYNC.repeat(LOOK_BACK));
    let port = [&silence[..], &FSYNC, &MIXED, &plain, head, &hsyncs, tail, &idle, &plain].concat();
    let dstream = Vec::from_iter(port.chunks(504)).join(&[0x23; 8][..]);
    let serial = [&[0x55; 3][..], &memory].concat();
    let expected = [&[1, 3, 3, 5][..], &PLAIN_DATA.repeat(2001)].concat();
    for (data, framing) in [
        (memory, Framing::Memory),
        (serial, Framing::From(3)),
        (port, Framing::Port),
        (dstream, Framing::Dstream),
    ] {
        for step in [333, LOOK_BACK, 1 << 20] {
            assert!(extract(&data, framing, 0x10, step).bytes() == expected, "{framing:?} {step}");
        }
    }
}
