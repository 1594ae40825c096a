//! A hash of all that a decode gives, which does not depend on how it was batched.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Item, ItemKind, Needs, Order, Slides, Stream};
use hwtrace_plugin_api::{Block, OFFERS_PACKETS};

/// What one stream of a trace decoded to.
#[derive(Debug, PartialEq)]
pub struct Digested {
    pub stream: String,
    pub items: u64,
    /// `None` if the trace has gaps.
    pub decoded_percent: Option<f64>,
    pub worst_loss: Option<String>,
    hash: u64,
}

/// Which columns of each table to ask for, and which of those to hash.
#[derive(Clone, Copy)]
pub struct Columns {
    pub asked: fn(&usize) -> bool,
    pub hashed: fn(&usize) -> bool,
}

impl Columns {
    pub const ALL: Self = Self { asked: |_| true, hashed: |_| true };
}

/// Decodes each stream that the input's one trace offers.
pub fn digest_all(input: &Input<'_>, Columns { asked, hashed }: Columns) -> Result<Vec<Digested>> {
    let trace = &input.traces[0];
    let tables = trace.schema.tables.iter().enumerate();
    let mut streams =
        Vec::from_iter(trace.has_flow().then(|| ("flow".to_owned(), Stream::Flow, 0)));
    streams.extend(tables.map(|(index, table)| {
        (format!("table {}", table.name), Stream::Table(index), table.columns.len())
    }));
    streams.extend(
        trace.schema.offers(OFFERS_PACKETS).then(|| ("packets".to_owned(), Stream::Packets, 0)),
    );
    let digest = |(name, stream, columns)| {
        let needs = Needs {
            columns: (0..columns).filter(asked).collect(),
            time: true,
            shares_blocks: true,
            ..Needs::new(0, stream, Order::BySource)
        };
        let slides = Slides::new(&input.machine);
        let columns = (0..columns).filter(hashed).collect();
        let mut digest =
            Digest { input, slides, needs, columns, items: 0, hasher: DefaultHasher::new() };
        let health = hwtrace_engine::run(input, vec![&mut digest])?;
        for loss in health.losses() {
            (loss.kind, &loss.reason, loss.count, loss.bytes).hash(&mut digest.hasher);
        }
        Ok(Digested {
            stream: name,
            items: digest.items,
            decoded_percent: if health.decoded_nothing() {
                Some(0.0)
            } else {
                health.decoded_percent()
            },
            worst_loss: health.losses().next().map(|loss| loss.reason.clone()),
            hash: digest.hasher.finish(),
        })
    };
    streams.into_iter().map(digest).collect()
}

struct Digest<'a> {
    input: &'a Input<'a>,
    slides: Slides<'a>,
    needs: Needs,
    columns: Vec<usize>,
    items: u64,
    hasher: DefaultHasher,
}

impl Digest<'_> {
    fn add(&mut self, source: usize, item: impl Hash) {
        self.items += 1;
        (source, item).hash(&mut self.hasher);
    }
}

impl<'a> Analysis<'a> for Digest<'a> {
    type Worker = ();

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        if items.start > 0 {
            return Ok(());
        }
        let (input, source) = (self.input, batch.source);
        for Item { moment, kind } in batch.flow.items(0..batch.flow.len()) {
            // Ids depend on the order of decoding, so they are left out.
            let who = input
                .machine
                .context(moment.context)
                .map(|context| (context.tid, context.cpu, context.mode));
            match kind {
                ItemKind::Steps(steps) => steps.iter().for_each(|&step| {
                    let block = self.slides.place(moment.context, &input.blocks[step]);
                    self.add(
                        source,
                        (moment.time, who, Block { region: 0, ..block }, step.taken()),
                    );
                }),
                ItemKind::Event(event) => {
                    self.add(source, (moment.time, event.kind.0, event.value, event.address))
                }
                ItemKind::Problem(problem) => self.add(source, (problem.kind, problem.file_offset)),
            }
        }
        if let Stream::Table(table) = self.needs.stream {
            // The numbers that stand for texts depend on that order too.
            let all = &input.traces[0].schema.tables[table].columns;
            let columns = self.columns.iter().map(|&it| (&all[it], &batch.rows.columns[it]));
            let columns = Vec::from_iter(columns);
            for row in 0..batch.rows.len {
                let cells = columns.iter().map(|(column, it)| Some(column.value(it.get(row)?)));
                self.add(source, Vec::from_iter(cells));
            }
        }
        batch.listing.lines().for_each(|line| self.add(source, line));
        Ok(())
    }
}
