//! The tables of a capture, whole or in parts.

use hwtrace_analysis::table::{Field, Part, RowSink, TableOptions, fields, table};
use hwtrace_capture::{Error, Result};

use crate::advice::why_nothing_decoded;
use crate::answer::Answer;
use crate::capture::Capture;
use crate::decode::Traits;
use crate::rows::{Sink, TableRows};

/// A part may hold only trace that is lost, or that the filters leave out.
const PART: Traits = Traits { accepts_nothing: true, ..Traits::STREAMING };

impl Capture {
    /// The columns of a table. It checks the options and the condition, and decodes nothing.
    pub fn fields(&self, options: &TableOptions) -> Result<Vec<Field>> {
        Ok(self.decode().describe(|input| fields(input, options))?.value)
    }

    /// Gives `take` all of a table's rows, source by source, and answers with its columns. To stop
    /// the decode, `take` returns an [`Error::Caller`].
    pub fn table(
        &self,
        options: &TableOptions,
        mut take: impl FnMut(&TableRows) -> Result<()>,
    ) -> Result<Answer<Vec<Field>>> {
        let take: &mut dyn FnMut(&TableRows) -> Result<()> = &mut take;
        let answer = self.table_into(options, |fields| Sink { fields: fields.to_vec(), take })?;
        Ok(answer.map(|sink| sink.fields))
    }

    /// As [`table`](Self::table), for a sink that encodes the rows on the decoding threads. `open`
    /// makes it from the table's columns, and it is the answer.
    pub fn table_into<S: RowSink>(
        &self,
        options: &TableOptions,
        open: impl FnOnce(&[Field]) -> S,
    ) -> Result<Answer<S>> {
        let mut options = options.clone();
        // Only a decode of the whole can tell what share of it is lost.
        if let Some(part) = options.part.filter(|_| self.options().max_loss.is_some()) {
            if !part.is_first() {
                return self.decode().describe(|input| Ok(open(&fields(input, &options)?)));
            }
            options.part = Some(Part::ONLY);
        }
        let traits = if options.part.is_some() { PART } else { Traits::STREAMING };
        let mut open = Some(open);
        let answer = self.decode().answer(traits, |attempt| {
            let open = open.take().expect("a stream has only one attempt");
            attempt.run(table(attempt.input, &options, |fields| Ok(open(fields)))?)
        })?;
        if options.part.is_some_and(Part::is_first) && answer.health.decoded_nothing() {
            self.check_that_some_decodes(options)?;
        }
        Ok(answer)
    }

    /// A part may be all lost, and that is no error. But if nothing at all decodes, the first part
    /// must give the error that the whole table would.
    fn check_that_some_decodes(&self, options: TableOptions) -> Result<()> {
        let take = |_: &TableRows| Err(Error::Caller("there is a row".into()));
        let whole = TableOptions { part: Some(Part::ONLY), ..options };
        let checked = self.decode().answer(PART, |attempt| {
            let input = attempt.input;
            let query = table(input, &whole, |fields| Ok(Sink { fields: fields.to_vec(), take }))?;
            match attempt.run(query)? {
                Some((_, health)) if health.decoded_nothing() && health.losses().count() > 0 => {
                    Err(why_nothing_decoded(input, &health))
                }
                tried => Ok(tried),
            }
        });
        match checked {
            Ok(_) | Err(Error::Caller(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
