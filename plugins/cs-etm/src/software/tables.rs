//! The tables that software trace decodes to.

use hwtrace_plugin_api::{
    Aggregate, Column, ColumnBuffer, ColumnType, Description, Label, Measure, Role, Table, View,
};

use super::record::{KINDS, Record, RecordKind};

const FIRST_IRQ: u64 = 16;
const EXCEPTIONS: &[Label] = &[
    Label::new(0, "thread"),
    Label::new(1, "reset"),
    Label::new(2, "nmi"),
    Label::new(3, "hardfault"),
    Label::new(4, "memmanage"),
    Label::new(5, "busfault"),
    Label::new(6, "usagefault"),
    Label::new(7, "securefault"),
    Label::new(11, "svcall"),
    Label::new(12, "debugmonitor"),
    Label::new(14, "pendsv"),
    Label::new(15, "systick"),
];

/// A column, and how to fill it from some records of one thread.
pub struct Field {
    pub column: Column<'static>,
    pub fill: fn(&mut ColumnBuffer, &[Record], u32),
}

/// A field whose value for a `record` is an `Option` of any unsigned number.
macro_rules! field {
    ($column:expr, |$record:ident| $value:expr) => {
        Field {
            column: $column,
            fill: |cells, records, _| cells.fill(records, |$record| $value.map(u64::from)),
        }
    };
}

const fn listed(name: &'static str, kind: ColumnType, help: &'static str) -> Column<'static> {
    Column::new(name, kind, help).listed()
}

const TICKS: Field = field!(
    listed(
        "ticks",
        ColumnType::UNSIGNED,
        "The STM's timestamp, or the sum of the ITM's local ones"
    )
    .role(Role::TICKS),
    |it| it.ticks
);
const GLOBAL_TICKS: Field = field!(
    listed("global_ticks", ColumnType::UNSIGNED, "The ITM's latest global timestamp"),
    |it| it.global_ticks
);
const KIND: Field = field!(
    listed("kind", ColumnType::ENUM, "What was reported").labels(KINDS),
    |it| Some(it.kind as u8)
);
const MASTER: Field =
    field!(listed("master", ColumnType::UNSIGNED, "The STM's ID for the writer"), |it| it.master);
const PORT: Field = field!(
    listed("port", ColumnType::UNSIGNED, "The stimulus port, which an STM calls a channel"),
    |it| it.port
);
const COMPARATOR: Field =
    field!(listed("comparator", ColumnType::UNSIGNED, "The DWT comparator that matched"), |it| it
        .comparator);
const BITS: Field = field!(listed("bits", ColumnType::UNSIGNED, "The width of the value"), |it| {
    has_value(it).then_some(it.bits)
});
const VALUE: Field = field!(listed("value", ColumnType::HEX, "The packet's payload"), |it| {
    has_value(it).then_some(it.value)
});
const PC: Field =
    field!(listed("pc", ColumnType::HEX, "The address of the instruction"), |it| it.pc());
const EXCEPTION: Field = field!(
    listed("exception", ColumnType::ENUM, "The exception's number, or its name").labels(EXCEPTIONS),
    |it| it.exception()
);
const IRQ: Field =
    field!(listed("irq", ColumnType::UNSIGNED, "The interrupt's number, which is 16 less"), |it| {
        it.exception().and_then(|number| number.checked_sub(FIRST_IRQ))
    });
const FLAGS: Field = field!(
    listed(
        "flags",
        ColumnType::FLAGS,
        "Whether the program marked it, and trace was lost before it"
    )
    .labels(&[Label::new(0, "marked"), Label::new(1, "after_loss")]),
    |it| Some(u8::from(it.is_marked) | u8::from(it.follows_loss) << 1).filter(|&set| set != 0)
);
const TEXT: Field = Field {
    column: listed("text", ColumnType::TEXT, "The line of text that this write completes"),
    fill: |cells, records, _| cells.fill_text(records, |it| it.text.as_deref().unwrap_or_default()),
};
const SAMPLED_PC: Field = field!(
    Column::new("pc", ColumnType::HEX, "The address of the instruction").role(Role::CODE_ADDRESS),
    |it| it.pc()
);
const THREAD: Field = Field {
    column: Column::new("thread", ColumnType::UNSIGNED, "The thread that stands for the core")
        .role(Role::THREAD)
        .internal(),
    fill: |cells, records, tid| cells.fill(records, |_| Some(tid.into())),
};

/// Whether it has a payload that no other column explains.
fn has_value(record: &Record) -> bool {
    record.bits > 0 && record.pc().is_none() && record.exception().is_none()
}

pub struct SoftwareTable {
    name: &'static str,
    pub fields: &'static [Field],
    /// Which records are its rows; `None` for all.
    pub selects: Option<fn(&Record) -> bool>,
    /// Whether that depends on the records' text.
    pub selects_by_text: bool,
    measures: &'static [Measure<'static>],
    views: &'static [View<'static>],
}

/// Only an ITM has the last.
pub static TABLES: [SoftwareTable; 3] = [
    SoftwareTable {
        name: "records",
        fields: &[
            TICKS,
            GLOBAL_TICKS,
            KIND,
            MASTER,
            PORT,
            COMPARATOR,
            BITS,
            VALUE,
            PC,
            EXCEPTION,
            IRQ,
            FLAGS,
            TEXT,
        ],
        selects: None,
        selects_by_text: false,
        measures: &[
            Measure::count("records"),
            Measure::new("bits_written", Aggregate::SUM, "bits").filter("kind == write"),
        ],
        views: &[
            View::new("Software trace", "kind").measures("records"),
            View::new("Ports", "master,port").filter("kind == write").limit(20),
            View::new("Exceptions", "exception,irq")
                .measures("records")
                .filter("kind == exception_entry")
                .limit(20),
        ],
    },
    SoftwareTable {
        name: "text",
        fields: &[TICKS, GLOBAL_TICKS, MASTER, PORT, TEXT],
        selects: Some(|record| record.text.is_some()),
        selects_by_text: true,
        measures: &[Measure::count("lines")],
        views: &[View::new("Text", "port,text").limit(10)],
    },
    SoftwareTable {
        name: "samples",
        fields: &[TICKS, GLOBAL_TICKS, SAMPLED_PC, THREAD],
        selects: Some(|record| record.kind == RecordKind::Pc),
        selects_by_text: false,
        measures: &[Measure::count("samples")],
        views: &[View::new("PC samples", "dso,symbol").limit(20)],
    },
];

pub fn describe_tables(has_itm: bool, description: &mut Description<'_>) {
    for table in &TABLES[..TABLES.len() - usize::from(!has_itm)] {
        let columns = Vec::from_iter(table.fields.iter().map(|field| field.column));
        description.table(&Table {
            name: table.name.into(),
            columns: columns.as_slice().into(),
            measures: table.measures.into(),
            views: table.views.into(),
            ..Table::default()
        });
    }
}
