//! The frames of a flame graph and their colours, with the exact counts of their functions.

use std::collections::BTreeMap;

use hwtrace_analysis::diff::ChangedStack;
use hwtrace_analysis::report::{CallProfile, FunctionName, GroupCounts, Identity};
use hwtrace_analysis::stacks::Weight;
use hwtrace_engine::Numbering;
use serde_json::{Value as Json, json};

/// Functions have this many hues, from red to yellow. It is a prime, so that names spread evenly.
const HUES: u32 = 47;
/// A diff has this many shades each of red and of blue.
const SHADES: u32 = 12;

pub struct Frame {
    /// 0 for an outermost frame.
    pub depth: usize,
    pub function: u32,
    /// An index into [`Flame::colours`].
    pub colour: u32,
    /// With those of its callees: in the new run, and in the old run of a diff.
    pub total: [u64; 2],
}

pub struct Flame<'p> {
    /// The only run, or the new run and then the old.
    runs: Vec<&'p CallProfile>,
    pub functions: Numbering<FunctionName>,
    /// Each comes just before its callees.
    pub frames: Vec<Frame>,
    /// As CSS has them.
    pub colours: Vec<String>,
    is_folded: bool,
}

impl<'p> Flame<'p> {
    pub fn new(profile: &'p CallProfile) -> Self {
        let mut functions = Numbering::default();
        let frames = profile.tree.nodes.iter().map(|node| {
            let name = match node.depth {
                0 => FunctionName::of_threads(&node.name),
                _ => Identity::SymbolAndBinary.function(&node.name, node.dso.as_ref()),
            };
            // A function keeps its colour wherever it is called from.
            let colour = node.name.bytes().fold(0, |hash, it| (hash * 31 + u32::from(it)) % HUES);
            let function = functions.number(name);
            Frame { depth: node.depth, function, colour, total: [node.total, 0] }
        });
        let frames = frames.collect();
        let colours = (0..HUES).map(|hue| format!("hsl({},88%,70%)", 8 + hue)).collect();
        let is_folded = profile.tree.folded_below > 0;
        Self { runs: vec![profile], functions, frames, colours, is_folded }
    }

    /// A frame is red where its own weight grew and blue where it shrank.
    pub fn of_diff(
        old: &'p CallProfile,
        new: &'p CallProfile,
        stacks: &[ChangedStack<'_>],
    ) -> Self {
        let growth = |stack: &ChangedStack<'_>| stack.own[1] as f64 - stack.own[0] as f64;
        let most = stacks.iter().map(|stack| growth(stack).abs()).fold(1.0, f64::max);
        let mut functions = Numbering::default();
        let frames = stacks.iter().map(|stack| {
            // One change often dwarfs all others, and the square root keeps those in sight.
            let shade = ((growth(stack).abs() / most).sqrt() * f64::from(SHADES)).ceil() as u32;
            let colour = if growth(stack) < 0.0 { SHADES - shade } else { SHADES + shade };
            let function = functions.number(Identity::SourceName.function(stack.name, stack.dso));
            Frame { depth: stack.depth, function, colour, total: [stack.total[1], stack.total[0]] }
        });
        let frames = frames.collect();
        let colours = (0..=2 * SHADES).map(|colour| match colour.abs_diff(SHADES) {
            0 => "hsl(0,0%,86%)".to_owned(),
            shade => {
                format!("hsl({},90%,{}%)", if colour < SHADES { 215 } else { 4 }, 90 - 2 * shade)
            }
        });
        let is_folded = stacks.iter().any(|stack| stack.is_folded)
            || [old, new].iter().any(|run| run.tree.folded_below > 0);
        Self { runs: vec![new, old], functions, frames, colours: colours.collect(), is_folded }
    }

    pub fn is_diff(&self) -> bool {
        self.runs.len() > 1
    }

    pub fn unit(&self) -> &str {
        &self.runs[0].unit
    }

    pub fn into_json(mut self, title: &str) -> Json {
        let (runs, is_diff) = (self.runs.len(), self.is_diff());
        let mut counts = Vec::<[GroupCounts; 2]>::new();
        let mut edges = BTreeMap::<[u32; 2], [GroupCounts; 2]>::new();
        for (run, CallProfile { graph, .. }) in self.runs.iter().enumerate() {
            let number = |(name, own): &(FunctionName, GroupCounts)| {
                // A function that the filters leave nothing of is in no frame and in no edge.
                if own.total == 0 {
                    return u32::MAX;
                }
                let number = self.functions.number(name.clone());
                counts.resize(self.functions.items.len(), Default::default());
                counts[number as usize][run] = *own;
                number
            };
            let numbers = Vec::from_iter(graph.functions.iter().map(number));
            for &(edge, own) in &graph.edges {
                edges.entry(edge.map(|it| numbers[it as usize])).or_default()[run] = own;
            }
        }
        let functions = self.functions.items.iter().zip(counts).map(|(name, counts)| {
            let FunctionName { symbol, dso, is_thread } = name;
            let name = [json!(**symbol), json!(dso.as_deref()), json!(u8::from(*is_thread))];
            let counts = counts[..runs].iter().flat_map(|it| [it.own, it.total, it.calls]);
            Json::from_iter(name.into_iter().chain(counts.map(Json::from)))
        });
        let edges = edges.into_iter().map(|(edge, counts)| {
            let counts = counts[..runs].iter().flat_map(|it| [it.total, it.calls]);
            Json::from_iter(edge.map(u64::from).into_iter().chain(counts))
        });
        let frames = self.frames.iter().map(|&Frame { depth, function, colour, total }| {
            let place = [depth as u64, function.into(), colour.into()];
            Json::from_iter(place.into_iter().chain(total.into_iter().take(runs)))
        });
        let mut profile = json!({
            "title": title,
            "unit": self.unit(),
            "hasCalls": self.runs[0].tree.weight == Weight::Instructions,
            "isDiff": is_diff,
            "isFolded": self.is_folded,
            "colours": self.colours,
        });
        profile["functions"] = functions.collect();
        profile["edges"] = edges.collect();
        profile["frames"] = frames.collect();
        profile
    }
}
