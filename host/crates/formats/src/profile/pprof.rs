//! A [`CallTree`] as pprof's `profile.proto`.

use std::io::{self, BufWriter, IntoInnerError, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use hwtrace_analysis::stacks::{CallNode, CallTree, Weight};
use hwtrace_capture::text::printable;
use prost::Message;
use rustc_hash::FxHashMap;

/// Each `i64` that stands for text is an index into `string_table`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    r#type: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    str: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

/// The tables that samples refer to.
#[derive(Default)]
struct ProfileBuilder<'t> {
    profile: Profile,
    strings: FxHashMap<&'t str, i64>,
    mappings: FxHashMap<i64, u64>,
    locations: FxHashMap<(i64, u64), u64>,
}

impl<'t> ProfileBuilder<'t> {
    fn string(&mut self, text: &'t str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.profile.string_table.push(printable(text).into_owned());
            self.profile.string_table.len() as i64 - 1
        })
    }

    fn mapping(&mut self, dso: &'t str) -> u64 {
        let filename = self.string(dso);
        *self.mappings.entry(filename).or_insert_with(|| {
            let id = self.profile.mapping.len() as u64 + 1;
            self.profile.mapping.push(Mapping { id, filename, has_functions: true });
            id
        })
    }

    /// A function has one location, and they share an id.
    fn location(&mut self, node: &'t CallNode) -> u64 {
        let name = self.string(&node.name);
        let mapping_id = node.dso.as_deref().map_or(0, |dso| self.mapping(dso));
        *self.locations.entry((name, mapping_id)).or_insert_with(|| {
            let id = self.profile.location.len() as u64 + 1;
            let line = vec![Line { function_id: id }];
            self.profile.location.push(Location { id, mapping_id, line });
            self.profile.function.push(Function { id, name });
            id
        })
    }
}

pub(super) fn write(tree: &CallTree, out: &mut dyn Write) -> io::Result<()> {
    let mut builder = ProfileBuilder::default();
    builder.string("");
    let (key, unit) = (builder.string("comm"), builder.string("count"));
    let has_calls = tree.weight == Weight::Instructions;
    // pprof shows the last type unless asked for another.
    for name in has_calls.then_some("calls").into_iter().chain([tree.weight.name()]) {
        let r#type = builder.string(name);
        builder.profile.sample_type.push(ValueType { r#type, unit });
    }
    // pprof names the profile after the first mapping.
    if let Some(dso) = main_binary(tree) {
        builder.mapping(dso);
    }
    // Protobuf merges concatenated messages, so each sample is written at once as a message.
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    let (mut comm, mut path) = (0, Vec::new());
    for node in &tree.nodes {
        if node.depth == 0 {
            comm = builder.string(&node.name);
            continue;
        }
        path.truncate(node.depth - 1);
        path.push(builder.location(node));
        let values = has_calls.then_some(node.calls).into_iter().chain([node.own]);
        let sample = Sample {
            location_id: path.iter().rev().copied().collect(),
            value: values.map(|value| value.try_into().unwrap_or(i64::MAX)).collect(),
            label: vec![Label { key, str: comm }],
        };
        if node.own > 0 || node.calls > 0 {
            out.write_all(&Profile { sample: vec![sample], ..Profile::default() }.encode_to_vec())?;
        }
    }
    out.write_all(&builder.profile.encode_to_vec())?;
    out.into_inner().map_err(IntoInnerError::into_error)?.try_finish()
}

/// The program that a thread is named after, or else the binary of the heaviest stack.
fn main_binary(tree: &CallTree) -> Option<&str> {
    let mut comm = "";
    let ranked = tree.nodes.iter().filter_map(|node| {
        comm = if node.depth == 0 { &node.name } else { comm };
        let dso = node.dso.as_deref()?;
        Some(((dso.starts_with(comm), node.own), dso))
    });
    ranked.max().map(|(_, dso)| dso)
}
