//! The packet listing: each entry's words, then their fields.

use hwtrace_plugin_api::{Decoder, Label, PacketWriter, Request, Result, Sink, Unit, hex_digits};

use crate::entry::{EntryFormat, bits, words};
use crate::names::{FLAGS, HINTS, MESSAGES, ROUTINGS, STATUSES, TlpKind};
use crate::stream::{EntryStream, StreamItem};
use crate::tlp::Tlp;

pub struct ListingDecoder<'a> {
    stream: EntryStream<'a>,
    /// False if the capture's data pattern is unknown, so that the words may not be PCIe headers.
    interpret: bool,
    batch_len: usize,
    writer: PacketWriter,
    tlps: Vec<Tlp>,
    line: Line,
}

impl<'a> ListingDecoder<'a> {
    pub fn new(stream: EntryStream<'a>, interpret: bool, request: &Request<'_>) -> Self {
        let (batch_len, writer) = (request.batch_len as usize, PacketWriter::default());
        Self { stream, interpret, batch_len, writer, tlps: Vec::new(), line: Line::default() }
    }
}

impl Decoder for ListingDecoder<'_> {
    fn decode(&mut self, unit: &Unit, sink: &mut Sink<'_>) -> Result<()> {
        let Self { stream, interpret, batch_len, writer, tlps, line } = self;
        let size = stream.format.entry_bytes();
        // A line has the entry's words, which read better than its little-endian bytes would.
        stream.walk(unit, *batch_len, |item, span| {
            match item {
                StreamItem::Entries => {
                    stream.format.read(span.bytes, tlps);
                    for (index, (entry, tlp)) in span.bytes.chunks(size).zip(&*tlps).enumerate() {
                        if *interpret {
                            line.tlp(tlp);
                        } else {
                            line.words(words(entry));
                            line.text("uninterpreted");
                        }
                        writer.push(span.offset + index * size, &[], |text| line.move_to(text));
                    }
                }
                StreamItem::Gap(problem) => {
                    sink.problem(&problem);
                    writer.push(span.offset, span.bytes, |text| *text += &problem.detail.text());
                }
                StreamItem::End => {}
            }
            writer.flush(sink, span.chunk);
        });
        Ok(())
    }
}

/// ASCII text. A listing has millions of lines, for which `write!` is several times too slow.
#[derive(Default)]
struct Line(Vec<u8>);

impl Line {
    fn tlp(&mut self, tlp: &Tlp) {
        match tlp.format {
            EntryFormat::FourDw => self.words(tlp.words),
            EntryFormat::EightDw => {
                let [dw0, dw1, dw2, dw3] = tlp.words;
                self.words([tlp.prefix, dw0, dw1, dw2, dw3, tlp.stamp]);
            }
        }
        self.0.extend_from_slice(&TlpKind::LABELS[tlp.kind as usize].name.0);
        self.field(" requester=", tlp.requester(), Self::pci_id);
        self.field(" completer=", tlp.completer(), Self::pci_id);
        self.field(" tag=", tlp.tag(), Self::decimal);
        self.field(" address=", tlp.address(), Self::hex);
        self.field(" register=", tlp.register(), Self::hex);
        self.field(" length=", tlp.length(), Self::decimal);
        self.field(" first_be=", tlp.first_byte_enables(), Self::hex);
        self.field(" last_be=", tlp.last_byte_enables(), Self::hex);
        self.field(" status=", tlp.status(), Self::label(STATUSES));
        self.field(" byte_count=", tlp.byte_count(), Self::decimal);
        self.field(" lower_address=", tlp.lower_address(), Self::hex);
        self.field(" message=", tlp.message(), Self::label(MESSAGES));
        self.field(" routing=", tlp.routing(), Self::label(ROUTINGS));
        self.field(" destination=", tlp.destination(), Self::pci_id);
        self.field(" vendor=", tlp.vendor(), Self::hex);
        self.field(" tc=", tlp.traffic_class(), Self::decimal);
        self.field(" hint=", tlp.processing_hint(), Self::label(HINTS));
        self.field(" steering_tag=", tlp.steering_tag(), Self::hex);
        self.field(" pasid=", tlp.pasid(), Self::decimal);
        self.field(" flags=", tlp.flags(), Self::flags);
        self.field(" stamp=", Some(tlp.stamp), Self::decimal);
    }

    fn move_to(&mut self, text: &mut String) {
        text.push_str(str::from_utf8(&self.0).expect("a line is ASCII"));
        self.0.clear();
    }

    #[inline(always)]
    fn text(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn words(&mut self, words: impl IntoIterator<Item = u32>) {
        for word in words {
            self.0.extend_from_slice(&hex_digits(word.into())[8..]);
            self.0.push(b' ');
        }
        self.0.push(b' ');
    }

    #[inline(always)]
    fn field<V>(&mut self, name: &str, value: Option<V>, show: impl FnOnce(&mut Self, V)) {
        if let Some(value) = value {
            self.text(name);
            show(self, value);
        }
    }

    #[inline]
    fn decimal(&mut self, value: u32) {
        self.text(itoa::Buffer::new().format(value));
    }

    #[inline]
    fn hex(&mut self, value: impl Into<u64>) {
        let value = value.into();
        let zeros = (value | 1).leading_zeros() / 4;
        // Appending all 16 digits and then truncating avoids a copy of variable length.
        let aligned = value << (4 * zeros);
        self.text("0x");
        self.0.extend_from_slice(&hex_digits(aligned));
        self.0.truncate(self.0.len() - zeros as usize);
    }

    #[inline]
    fn pci_id(&mut self, id: u32) {
        let fields = bits(id, 15, 8) << 12 | bits(id, 7, 3) << 4 | bits(id, 2, 0);
        let [.., bus1, bus0, device1, device0, function] = hex_digits(fields.into());
        self.0.extend_from_slice(&[bus1, bus0, b':', device1, device0, b'.', function]);
    }

    #[inline]
    fn label(labels: &[Label<'_>]) -> impl FnOnce(&mut Self, u32) {
        move |line, value| match labels.iter().find(|label| label.value == u64::from(value)) {
            Some(label) => line.0.extend_from_slice(&label.name.0),
            None => line.decimal(value),
        }
    }

    fn flags(&mut self, flags: u32) {
        for label in FLAGS.iter().filter(|label| flags >> label.value & 1 == 1) {
            self.0.extend_from_slice(&label.name.0);
            self.0.push(b':');
        }
        self.0.pop();
    }
}
