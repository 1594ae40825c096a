//! Tries a plugin's output format on a table with each type of column.

use hwtrace_engine::plugin::{PluginFormat, PluginTask};
use hwtrace_plugin_api::{
    Column, ColumnType, FormatRequest, OutputFile, OutputFileTarget, Rows, Slice, Values,
};

const COLUMNS: &[Column<'_>] = &[
    Column::new("count", ColumnType::UNSIGNED, ""),
    Column::new("change", ColumnType::SIGNED, ""),
    Column::new("address", ColumnType::HEX, ""),
    Column::new("taken", ColumnType::BOOL, ""),
    Column::new("share", ColumnType::REAL, ""),
    Column::new("symbol", ColumnType::TEXT, ""),
];
const TEXT: &str = "a'b\"c,\n<\u{e9}>";

struct ByteCount(usize);

impl OutputFileTarget<'_> for ByteCount {
    fn append(&mut self, bytes: Slice<'_, u8>) {
        self.0 += bytes.len();
    }
}

/// Says what it wrote, or what is wrong.
pub fn try_format(format: &PluginFormat, task: &PluginTask) -> Result<String, String> {
    if format.name.is_empty() {
        return Err("it has no name".to_owned());
    }
    let (ones, lens) = ([0, 1, 0], [TEXT.len() as u64, 0, 0]);
    let mut columns = [Values { values: Slice::new(&ones), present: Slice::new(&[1, 1, 0]) }; 6];
    columns[5] = Values { values: Slice::new(&lens), present: TEXT.as_bytes().into() };
    let rows = Rows { chunk: 0, len: 3, columns: Slice::new(&columns) };
    let write = |batches| {
        let request = FormatRequest { columns: COLUMNS.into(), options: Slice::EMPTY };
        let (mut formatter, mut count) = (format.table.open(&request)?, ByteCount(0));
        let mut out = OutputFile::new(&mut count);
        (0..batches).try_for_each(|_| formatter.rows(&rows, &mut out))?;
        formatter.finish(&mut out)?;
        Ok::<_, String>(count.0)
    };
    match task.call(|| write(0).and(write(2)))? {
        0 => Err("it writes nothing".to_owned()),
        bytes => Ok(format!("{bytes} bytes for 6 rows")),
    }
}
