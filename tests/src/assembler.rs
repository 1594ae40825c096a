//! An assembler for the few A64 instructions that matter to a trace.
//!
//! Statements end at a newline or `;`. `name:` starts a function and `.name:` is a local label.
//!
//! | Statement | Meaning |
//! |---|---|
//! | `nop`, `ldr`, `str`, `isb`, `wfi`, `svc`, `ret`, `br`, `blr`, `eret` | With fixed registers |
//! | `b`, `bl`, `b.ne`, `bc.ne`, `cbz` or `tbz`, then a label or address | A direct branch |
//! | `word 0xd503201f` | Any opcode |
//! | `nop 5` | Five of them; so too for the others without an operand |

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use crate::Elf;
use crate::bytes::Fields;

const PLAIN: [(&str, u32); 10] = [
    ("nop", 0xd503_201f),
    ("ldr", 0xf940_0020),
    ("str", 0xf900_0020),
    ("isb", 0xd503_3fdf),
    ("wfi", 0xd503_207f),
    ("svc", 0xd400_0001),
    ("ret", 0xd65f_03c0),
    ("br", 0xd61f_0000),
    ("blr", 0xd63f_0000),
    ("eret", 0xd69f_03e0),
];

/// The opcode, and the position and width of its offset.
const DIRECT: [(&str, u32, u32, u32); 6] = [
    ("b", 0x1400_0000, 0, 26),
    ("bl", 0x9400_0000, 0, 26),
    ("b.ne", 0x5400_0001, 5, 19),
    ("bc.ne", 0x5400_0011, 5, 19),
    ("cbz", 0xb400_0000, 5, 19),
    ("tbz", 0x3600_0000, 5, 14),
];

/// A program and the addresses of all its labels.
pub struct Assembly {
    pub elf: Elf,
    pub labels: Labels,
}

#[derive(Clone, Debug, Default)]
pub struct Labels(pub HashMap<String, u64>);

impl Labels {
    /// The value of a number, a label, or a sum of those such as `main+8`.
    pub fn resolve(&self, expression: &str) -> Result<u64> {
        let value = |term: &str| {
            let number = match term.strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(&hex.replace('_', ""), 16).ok(),
                None => term.parse().ok(),
            };
            let label = self.0.get(term).copied();
            number.or(label).with_context(|| format!("`{term}` is neither a number nor a label"))
        };
        expression.split('+').map(value).sum()
    }
}

impl Elf {
    /// The program that [`assemble`] makes. Panics on a mistake in `source`.
    pub fn assemble(address: u64, source: &str) -> Elf {
        assemble(address, source).expect("the program should assemble").elf
    }
}

pub fn assemble(address: u64, source: &str) -> Result<Assembly> {
    let mut labels = Labels::default();
    let mut functions = Vec::new();
    let mut instructions = Vec::new();
    for statement in source.split(['\n', ';']) {
        let mut words = statement.split_whitespace().peekable();
        let here = address + 4 * instructions.len() as u64;
        while let Some(label) = words.peek().and_then(|word| word.strip_suffix(':')) {
            labels.0.insert(label.into(), here);
            functions.extend((!label.starts_with('.')).then_some((label, here)));
            words.next();
        }
        let Some(mnemonic) = words.next() else { continue };
        let operand = words.next();
        let copies = match operand {
            Some(count) if PLAIN.iter().any(|(name, _)| *name == mnemonic) => count.parse()?,
            _ => 1,
        };
        instructions.extend(std::iter::repeat_n((mnemonic, operand), copies));
    }

    let mut code = Vec::new();
    for (mnemonic, operand) in instructions {
        let here = address + code.len() as u64;
        code = code.u32(encode(mnemonic, operand, here, &labels)?);
    }
    let ends =
        functions.iter().skip(1).map(|&(_, start)| start).chain([address + code.len() as u64]);
    let mut elf = Elf::new(address, code);
    for (&(name, start), end) in functions.iter().zip(ends) {
        elf = elf.symbol(name, start, end - start);
    }
    Ok(Assembly { elf, labels })
}

fn encode(mnemonic: &str, operand: Option<&str>, here: u64, labels: &Labels) -> Result<u32> {
    let value =
        || labels.resolve(operand.with_context(|| format!("`{mnemonic}` needs an operand"))?);
    if let Some(&(_, opcode)) = PLAIN.iter().find(|(name, _)| *name == mnemonic) {
        Ok(opcode)
    } else if let Some(&(_, opcode, shift, width)) = DIRECT.iter().find(|it| it.0 == mnemonic) {
        let offset = (value()?.wrapping_sub(here) >> 2) as u32;
        Ok(opcode | (offset & ((1 << width) - 1)) << shift)
    } else if mnemonic == "word" {
        Ok(value()?.try_into()?)
    } else {
        bail!("unknown instruction `{mnemonic}`")
    }
}
