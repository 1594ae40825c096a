//! An hwtrace output format: SQL statements that make a table and fill it.
#![forbid(unsafe_code)]

use std::io::Write;

use hwtrace_plugin_api::*;

register!("acme-sql"; FormatterTable::of::<Sql>());

const OPTIONS: &[OptionSpec] = &[OptionSpec::new("table", OptionType::TEXT, "The table's name")];

struct Sql {
    table: String,
    kinds: Vec<ColumnType>,
    /// The statement that makes the table, until it has been written.
    create: String,
}

fn quoted(text: Str<'_>, quote: &str) -> String {
    format!("{quote}{}{quote}", text.text().replace(quote, &quote.repeat(2)))
}

/// A column's cells, as SQL writes them.
fn literals(kind: ColumnType, column: Values<'_>) -> Vec<Option<String>> {
    let number = |raw: u64| match kind {
        ColumnType::SIGNED => raw.cast_signed().to_string(),
        ColumnType::REAL => f64::from_bits(raw).to_string(),
        _ => raw.to_string(),
    };
    match kind {
        ColumnType::TEXT => column.texts().map(|text| Some(quoted(text?, "'"))).collect(),
        _ => column.numbers().map(|cell| cell.map(number)).collect(),
    }
}

impl Formatter for Sql {
    const FORMAT: FormatSpec<'static> = FormatSpec {
        options: Slice::new(OPTIONS),
        ..FormatSpec::new("sql", "Statements that make a table and fill it")
    };

    fn open(request: &FormatRequest<'_>) -> Result<Self> {
        let table = quoted(request.option("table").unwrap_or("trace".into()), "\"");
        let names = Vec::from_iter(request.columns.iter().map(|it| quoted(it.name, "\"")));
        let create = format!("CREATE TABLE {table} ({});\n", names.join(", "));
        Ok(Self { table, kinds: request.columns.iter().map(|it| it.kind).collect(), create })
    }

    fn rows(&mut self, rows: &Rows<'_>, out: &mut OutputFile<'_>) -> Result<()> {
        out.write_all(std::mem::take(&mut self.create).as_bytes())?;
        let columns = self.kinds.iter().zip(rows.columns.iter());
        let columns = Vec::from_iter(columns.map(|(&kind, &column)| literals(kind, column)));
        for row in 0..rows.len as usize {
            let cells = columns.iter().map(|cells| cells[row].as_deref().unwrap_or("NULL"));
            let cells = Vec::from_iter(cells).join(", ");
            writeln!(out, "INSERT INTO {} VALUES ({cells});", self.table)?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut OutputFile<'_>) -> Result<()> {
        Ok(out.write_all(self.create.as_bytes())?)
    }
}
