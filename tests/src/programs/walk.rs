//! Runs an assembled program with no processor: every choice is a seeded guess.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use super::{Ending, Event, Events, Exception, Program, Step, files};
use crate::{Elf, Random};

/// An endless random path through `program`, which is `/NAME`; the recorder's limit ends it.
///
/// Indirect branches go to functions. A return goes to its caller, or with none to a function.
#[derive(Clone, Debug)]
pub struct Walk {
    pub name: String,
    pub program: Elf,
    pub seed: u64,
    /// One instruction in this many is followed by an interrupt.
    pub interrupt_odds: u64,
}

impl Walk {
    pub fn new(name: &str, program: Elf, seed: u64) -> Self {
        Self { name: name.into(), program, seed, interrupt_odds: 200 }
    }
}

impl Program for Walk {
    fn name(&self) -> &str {
        &self.name
    }

    fn start(&self, symfs: &Path, _accesses: bool) -> Result<Events> {
        let path = format!("/{}", self.name);
        files::install(symfs, &path, &self.program.to_bytes())?;
        let mapped = Event::Mapped(self.program.mapping(&path));
        let mut walker = Walker {
            random: Random::new(self.seed),
            pc: self.program.address,
            callers: Vec::new(),
            walk: self.clone(),
        };
        let steps = std::iter::repeat_with(move || Event::Ran(walker.step()));
        Ok(Box::new([mapped].into_iter().chain(steps).map(Ok)))
    }
}

struct Walker {
    walk: Walk,
    random: Random,
    pc: u64,
    callers: Vec<u64>,
}

impl Walker {
    fn step(&mut self) -> Step {
        let start = self.pc;
        let (ending, interrupted) = loop {
            let ending = self.fetch();
            let interrupted = self.random.one_in(self.walk.interrupt_odds);
            if interrupted || ending != Ending::Plain {
                break (ending, interrupted);
            }
        };
        let end = self.pc;
        self.pc = match ending {
            Ending::Conditional { target } if self.random.one_in(2) => target,
            Ending::Jump { target } | Ending::Call { target } => target,
            Ending::Return => self.callers.pop().unwrap_or_else(|| self.any_function()),
            Ending::IndirectJump | Ending::IndirectCall => self.any_function(),
            _ => end,
        };
        self.callers.extend(ending.is_call().then_some(end));
        let step = Step::new(start, end, ending, self.pc).expect("the walk follows the code");
        Step { exception: step.exception.or(interrupted.then_some(Exception::Interrupt)), ..step }
    }

    fn fetch(&mut self) -> Ending {
        let program = &self.walk.program;
        let rest = &program.code[(self.pc - program.address) as usize..];
        let opcode = rest.first_chunk().expect("the program should not run off its end");
        self.pc += 4;
        Ending::of(u32::from_le_bytes(*opcode), self.pc - 4)
    }

    fn any_function(&mut self) -> u64 {
        self.random.pick(&self.walk.program.symbols).address
    }
}

/// A program of random functions, with every kind of waypoint, from which no walk can fall.
pub fn random_program(address: u64, seed: u64) -> Elf {
    const LABELS: u64 = 6;
    let mut random = Random::new(seed);
    let functions = 2 + random.below(8);
    let mut source = String::new();
    for function in 0..functions {
        for label in 0..LABELS {
            let local = format!(".l{function}_{}", random.below(LABELS));
            // Direct calls and jumps go only forwards, so that no walk gets stuck.
            let later = function + 1 + random.below(functions - function);
            let statement = match random.below(12) {
                0..4 => format!("{} {local}", random.pick(&["b.ne", "bc.ne", "cbz", "tbz"])),
                4..7 => format!("bl f{later}"),
                7 => format!("cbz .l{function}_{}; b f{later}", label + 1),
                8 => format!("tbz .l{function}_{}; {}", label + 1, random.pick(&["br", "ret"])),
                _ => random.pick(&["blr", "isb", "wfi", "svc", "nop 200"]).to_string(),
            };
            let name = if label == 0 { format!("f{function}:") } else { String::new() };
            let padding = random.below(5);
            let _ = writeln!(source, "{name} .l{function}_{label}: nop {padding}; {statement}");
        }
        let _ = writeln!(source, ".l{function}_{LABELS}: ret");
    }
    Elf::assemble(address, &format!("{source}f{functions}: nop; ret"))
}
