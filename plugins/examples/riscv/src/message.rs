//! N-Trace's messages. Each byte has six bits of data, above two that mark where a field or a
//! message ends, so a reader can find the next message from any byte.

use hwtrace_plugin_api::*;

const END_OF_FIELD: u8 = 1;
const END_OF_MESSAGE: u8 = 3;
/// No count of N-Trace's is wider. A larger one is damage, and would take hours to follow.
const MAX_COUNT: u64 = 1 << 22;

/// Flow up to a point, and where it goes on from there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// How many 16-bit units of code ran.
    pub count: u64,
    /// The outcomes of conditional branches, the oldest first, below a stop bit; or 0.
    pub history: u64,
    /// Whether the last instruction is a conditional branch that was taken.
    pub ends_taken: bool,
    /// 0 for a branch, 3 for an interrupt, and otherwise an exception.
    pub branch_type: u64,
    pub target: Target,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Target {
    #[default]
    InCode,
    /// The bits in which it differs from the last address.
    Relative(u64),
    /// Such a message is a sync point.
    Full(u64),
    /// Tracing stopped.
    Nowhere,
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    Progress(Progress),
    /// The encoder's counter was full.
    Count(u64),
    /// Its history was full, so many times over.
    History {
        history: u64,
        times: u64,
    },
    /// The last branch message holds so many more times.
    Repeat(u64),
    Overflow,
    /// Idle bytes and messages that say nothing of the flow.
    Other,
    Bad,
}

pub struct Message {
    pub start: Position,
    pub bytes: Vec<u8>,
}

impl Message {
    pub fn content(&self) -> Content {
        self.parse().unwrap_or(Content::Bad)
    }

    fn parse(&self) -> Option<Content> {
        let (&first, rest) = self.bytes.split_first()?;
        if first & 3 != 0 || rest.last()? & 3 != END_OF_MESSAGE {
            return (first == 0xff).then_some(Content::Other);
        }
        // Fields of a fixed width share their bytes with the variable one that follows.
        let number =
            |bytes: &[u8]| bytes.iter().rfold(0, |sum, byte| sum << 6 | u64::from(byte >> 2));
        let mut fields = rest.split_inclusive(|byte| byte & END_OF_FIELD != 0).map(number);
        let (code, head, mut next) = (first >> 2, fields.next()?, || fields.next());
        let count = |count| (count <= MAX_COUNT).then_some(count);
        let mut progress = Progress { ends_taken: matches!(code, 3 | 11), ..Progress::default() };
        (progress.count, progress.branch_type, progress.target) = match code {
            3 => (head, 0, Target::InCode),
            4 | 28 => (head >> 2, head & 3, Target::Relative(next()? << 1)),
            9 | 11 => (head >> 4, 0, Target::Full(next()? << 1)),
            12 | 29 => (head >> 6, head >> 4 & 3, Target::Full(next()? << 1)),
            33 => (head >> 6, 0, Target::Nowhere),
            27 => {
                return Some(match head & 15 {
                    0 => Content::Count(count(head >> 4)?),
                    1 => Content::History { history: head >> 4, times: 1 },
                    2 => Content::History { history: head >> 4, times: count(next()?)? },
                    _ => Content::Other,
                });
            }
            30 => return count(head).map(Content::Repeat),
            8 => return Some(Content::Overflow),
            2 => return Some(Content::Other),
            _ => return None,
        };
        if matches!(code, 28 | 29) || (code == 33 && head >> 4 & 3 == 1) {
            progress.history = next()?;
        }
        count(progress.count).map(|_| Content::Progress(progress))
    }
}

/// The messages from a place on, through all the chunks that continue the first.
pub struct Messages<'a> {
    chunks: &'a [Chunk<'a>],
    at: Position,
    /// Whether no trace leads up to the first.
    pub is_at_start: bool,
}

impl<'a> Messages<'a> {
    /// Starts with the first message that begins at `at` or later.
    pub fn new(chunks: &'a [Chunk<'a>], at: Position) -> Self {
        let mut chunk = at.chunk as usize;
        let mut before = &chunks[chunk].data[..at.offset as usize];
        while before.is_empty() && chunk > 0 && chunks[chunk].flags & CHUNK_CONTINUES != 0 {
            chunk -= 1;
            before = &chunks[chunk].data;
        }
        let mut messages = Self { chunks, at, is_at_start: before.is_empty() };
        if before.last().is_some_and(|byte| byte & 3 != END_OF_MESSAGE) {
            messages.next();
        }
        messages
    }

    fn byte(&mut self) -> Option<(Position, u8)> {
        loop {
            let at = self.at;
            if let Some(&byte) = self.chunks[at.chunk as usize].data.get(at.offset as usize) {
                self.at.offset += 1;
                return Some((at, byte));
            }
            self.chunks.get(at.chunk as usize + 1).filter(|it| it.flags & CHUNK_CONTINUES != 0)?;
            self.at = Position { chunk: at.chunk + 1, offset: 0 };
        }
    }
}

impl Iterator for Messages<'_> {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        let (start, mut last) = self.byte()?;
        let mut bytes = vec![last];
        while last & 3 != END_OF_MESSAGE
            && let Some((_, byte)) = self.byte()
        {
            bytes.push(byte);
            last = byte;
        }
        Some(Message { start, bytes })
    }
}
