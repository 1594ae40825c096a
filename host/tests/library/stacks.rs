//! The sums by call stack that all threads make equal those of a plain walk in order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hwtrace_analysis::report::{ReportOptions, report};
use hwtrace_analysis::stacks::{
    CallPaths, Detail, FrameEntry, Functions, Stack, StackVisitor, Stacks, Uncertainty,
};
use hwtrace_capture::{CaptureFile, Result};
use hwtrace_engine::plugin::Registry;
use hwtrace_engine::{Analysis, Batch, Input, Needs, OpenTrace, Query, Silent, Tuning};
use hwtrace_program::code::CodePaths;
use hwtrace_program::machine::Machine;
use hwtrace_tests::coresight::{Packets, PidField, Setup, exception};
use hwtrace_tests::programs::{Ending, random_program};
use hwtrace_tests::{Case, Elf, Random};

const BASE: u64 = 0x40_0000;
const THREADS: u32 = 3;

/// The instructions and the calls of each stack, the outermost frame first.
type PathCounts = BTreeMap<Vec<String>, (u64, u64)>;

/// A thread that mostly behaves, and now and then goes anywhere.
#[derive(Clone)]
struct WildThread {
    pc: u64,
    callers: Vec<u64>,
}

impl WildThread {
    /// Runs to the next waypoint. One indirect branch in `odds` goes astray.
    fn step(&mut self, program: &Elf, odds: u64, random: &mut Random, packets: &mut Packets) {
        let ending = loop {
            let opcode = program.code[(self.pc - BASE) as usize..].first_chunk().unwrap();
            self.pc += 4;
            match Ending::of(u32::from_le_bytes(*opcode), self.pc - 4) {
                Ending::Plain => {}
                ending => break ending,
            }
        };
        // The last function only returns, which keeps the stacks shallow enough to spell out.
        let functions =
            &program.symbols[if self.callers.len() > 12 { program.symbols.len() - 1 } else { 0 }..];
        let (end, function) = (self.pc, random.pick(functions).address);
        let anywhere = BASE + 4 * random.below(program.code.len() as u64 / 4);
        self.pc = match ending {
            Ending::SystemCall if random.one_in(4) => {
                packets.exception(exception::CALL, end).trace_on().address(end);
                return;
            }
            Ending::SystemCall => return self.step(program, odds, random, packets),
            Ending::Conditional { .. } if random.one_in(2) => {
                packets.atom(false);
                return;
            }
            Ending::Conditional { target } | Ending::Jump { target } | Ending::Call { target } => {
                target
            }
            Ending::Barrier | Ending::Wait => end,
            _ if random.one_in(odds) && !self.callers.is_empty() => {
                let depth = random.below(self.callers.len() as u64) as usize;
                self.callers.drain(depth..).next().unwrap()
            }
            _ if random.one_in(odds) => anywhere,
            Ending::Return => self.callers.pop().unwrap_or(function),
            Ending::IndirectJump if random.one_in(3) => self.callers.pop().unwrap_or(anywhere),
            _ => function,
        };
        self.callers.extend(ending.is_call().then_some(end));
        packets.atom(true);
        if ending.is_indirect() {
            packets.address(self.pc);
        }
    }
}

/// Threads move between two CPUs whose clocks disagree, so that one may seem to run on both. Some
/// of the functions have no symbol, and some have the names that the rules know.
fn wild_capture(seed: u64) -> Case {
    let (case, mut random) = (Case::new(), Random::new(seed));
    let program = random_program(BASE, seed);
    let mut named = program.clone();
    for symbol in &mut named.symbols {
        let name = [&symbol.name, "setjmp", "_Unwind_Resume", "", ""]
            [random.below(12).saturating_sub(7) as usize];
        symbol.name = name.to_owned();
    }
    named.symbols.retain(|symbol| !symbol.name.is_empty());
    let setup =
        Setup { cpus: vec![0, 1], timestamps: true, pid_field: PidField::Vmid, ..Setup::ete() };
    let mut perf = setup.create(case.data()).unwrap();
    perf.time(1).exec("prog").mmap(&case.install("/prog", &named)).itrace_start();
    (1..THREADS).for_each(|thread| _ = perf.fork(1000, 1000 + thread));

    let mut threads = vec![WildThread { pc: BASE, callers: Vec::new() }; THREADS as usize];
    let (odds, mut clocks) = (*random.pick(&[5, 40, 1000]), [1000; 2]);
    for _ in 0..20 {
        let (cpu, tid) = (random.below(2) as usize, random.below(THREADS.into()) as u32);
        let (thread, mut packets) = (&mut threads[tid as usize], Packets::new());
        packets.start(thread.pc, setup.context(0, 1000 + tid)).timestamp(clocks[cpu]);
        for _ in 0..random.below(300) {
            thread.step(&program, odds, &mut random, &mut packets);
            if random.one_in(10) {
                clocks[cpu] = clocks[cpu] + random.below(8) - u64::from(random.one_in(20));
                packets.timestamp(clocks[cpu]);
            }
            if random.one_in(30 * odds) {
                packets.overflow().start(thread.pc, setup.context(0, 1000 + tid));
            } else if random.one_in(30 * odds) {
                packets.exception(exception::IRQ, thread.pc);
                thread.callers.push(thread.pc);
                thread.pc = random.pick(&program.symbols).address;
                packets.trace_on().address(thread.pc);
            }
        }
        setup.write(perf.cpu(cpu as u32).time(clocks[cpu] + 1), packets.bytes(), 0);
    }
    perf.finish().unwrap();
    case
}

/// What ran on one stack since it started, or since its callers were last assumed.
#[derive(Default)]
struct Subtree {
    counts: PathCounts,
    path: Vec<String>,
}

impl Subtree {
    fn adopt(&mut self, caller: &str) {
        let under =
            |(path, counts): (Vec<_>, _)| ([vec![caller.to_owned()], path].concat(), counts);
        self.counts = std::mem::take(&mut self.counts).into_iter().map(under).collect();
        self.path = vec![caller.to_owned()];
    }

    fn count(&mut self, instructions: u64, calls: u64) {
        let counts = self.counts.entry(self.path.clone()).or_default();
        *counts = (counts.0 + instructions, counts.1 + calls);
    }
}

/// The subtrees of one stack that may still gain callers, the current one last.
#[derive(Default)]
struct OpenStack {
    subtrees: Vec<Subtree>,
    assumed: Vec<String>,
}

impl OpenStack {
    fn current(&mut self) -> &mut Subtree {
        self.subtrees.last_mut().unwrap()
    }

    fn start_subtree(&mut self, assumed: &[String], known: &[String]) {
        for caller in std::mem::replace(&mut self.assumed, assumed.to_vec()).iter().rev() {
            self.current().adopt(caller);
        }
        self.subtrees.push(Subtree { path: known.to_vec(), ..Subtree::default() });
    }
}

/// Sums every change of every stack as it happens, with each stack spelled out.
#[derive(Default)]
struct PlainSums {
    stacks: BTreeMap<usize, OpenStack>,
    closed: Vec<Subtree>,
}

impl PlainSums {
    fn of(&mut self, stack: &Stack) -> &mut OpenStack {
        self.stacks.entry(stack.id).or_default()
    }

    fn close_earlier(&mut self, stack: &Stack, kept: usize) {
        let subtrees = &mut self.stacks.get_mut(&stack.id).unwrap().subtrees;
        self.closed.extend(subtrees.drain(..subtrees.len().saturating_sub(1 + kept)));
    }

    fn finish(mut self) -> PathCounts {
        self.stacks.values_mut().for_each(|stack| stack.start_subtree(&[], &[]));
        let open = self.stacks.into_values().flat_map(|stack| stack.subtrees);
        let mut all = Subtree::default();
        for (path, (instructions, calls)) in open.chain(self.closed).flat_map(|it| it.counts) {
            all.path = path;
            all.count(instructions, calls);
        }
        all.counts
    }
}

fn names(stack: &Stack, functions: &Functions<'_>) -> Vec<String> {
    stack.frames.iter().map(|frame| functions[frame.function].name()).collect()
}

impl StackVisitor for PlainSums {
    fn enter(&mut self, stack: &Stack, functions: &Functions<'_>, entry: FrameEntry) {
        let name = functions[stack.top().function].name();
        if entry == FrameEntry::Caller {
            return self.of(stack).subtrees.iter_mut().for_each(|subtree| subtree.adopt(&name));
        }
        if entry == FrameEntry::Start {
            self.of(stack).start_subtree(&[], &[]);
            self.close_earlier(stack, 0);
        }
        let subtree = self.of(stack).current();
        subtree.path.push(name);
        subtree.count(0, entry.is_call().into());
    }

    fn leave(&mut self, stack: &Stack, _: &Functions<'_>) {
        self.of(stack).current().path.pop();
    }

    fn ran(&mut self, stack: &Stack, _: &Functions<'_>, instructions: u64) {
        self.of(stack).current().count(instructions, 0);
    }

    fn assume(&mut self, stack: &Stack, functions: &Functions<'_>, uncertainty: Uncertainty) {
        let (names, open) = (names(stack, functions), self.of(stack));
        let is_same_stack = if uncertainty == Uncertainty::Corrected {
            std::mem::replace(&mut open.assumed, names).first() == open.assumed.first()
        } else {
            open.start_subtree(&names[..stack.assumed], &names[stack.assumed..]);
            uncertainty == Uncertainty::LostTrace
        };
        self.close_earlier(stack, if is_same_stack { 64 } else { 0 });
    }

    fn confirm(&mut self, stack: &Stack, functions: &Functions<'_>) {
        let open = self.of(stack);
        open.assumed.pop();
        open.current().adopt(&functions[stack.top().function].name());
    }
}

struct PlainWalk<'a>(Stacks<'a>, PlainSums);

impl<'a> Analysis<'a> for PlainWalk<'a> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Stacks::needs(0)
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        self.0.follow(batch, items, &mut self.1);
        Ok(())
    }
}

fn answer<'a, T: 'a>(input: &'a Input<'a>, mut query: Query<'a, T>) -> T {
    let health = hwtrace_engine::run(input, query.analyses()).unwrap();
    query.finish(&health).unwrap()
}

fn with_input<T>(case: &Case, tuning: Tuning, ask: impl for<'a> Fn(&'a Input<'a>) -> T) -> T {
    let (capture, registry) =
        (CaptureFile::open(&case.data()).unwrap(), Registry::load(&[], true).unwrap());
    let (aux, plugin) = (&capture.traces[0], registry.named("cs-etm").unwrap());
    let chunks = capture.chunks(aux);
    let trace = capture.trace(aux, &chunks, &[]);
    let traces = vec![
        OpenTrace::open(plugin, &trace, capture.periods(aux), &capture.path, &Silent).unwrap(),
    ];
    let code = CodePaths { symfs: Some(case.symfs()), ..CodePaths::default() };
    let machine = Machine::new(&capture.sideband, &code, Default::default());
    ask(&Input::new(&capture, traces, machine, tuning, &Silent))
}

fn parallel_paths<'a>(input: &'a Input<'a>) -> PathCounts {
    let tree = answer(input, Query::of(CallPaths::of(input, 0, false)))
        .into_paths()
        .unwrap()
        .into_tree(Detail::OnePartIn(u64::MAX));
    let (mut counts, mut path) = (PathCounts::new(), Vec::new());
    for node in tree.unwrap().nodes.iter().filter(|node| node.depth > 0) {
        path.truncate(node.depth - 1);
        path.push(node.name.to_string());
        counts.insert(path.clone(), (node.own, node.calls));
    }
    counts
}

/// The total instructions and the calls of each function.
fn parallel_totals<'a>(input: &'a Input<'a>) -> BTreeMap<String, (u64, u64)> {
    let options =
        ReportOptions { children: true, sort: vec!["symbol".into()], ..Default::default() };
    let summary = answer(input, report(input, &options, None).unwrap());
    let rows = summary.sections[0].rows.iter().map(|row| {
        let count = |column: usize| row[column].as_u64().unwrap();
        (row[0].to_string().replace("unknown", "prog"), (count(1), count(row.len() - 1)))
    });
    rows.collect()
}

#[test]
fn parallel_sums_equal_a_plain_walk_in_order() {
    for seed in 1..=hwtrace_tests::damage::effort() as u64 * 30 {
        let case = wild_capture(seed);
        let mut paths = with_input(&case, Tuning::default(), |input| {
            answer(input, Query::of(PlainWalk(Stacks::new(input, 0), PlainSums::default())))
                .1
                .finish()
        });
        let mut totals = BTreeMap::<_, (u64, u64)>::new();
        for (path, (instructions, calls)) in &paths {
            for name in BTreeSet::from_iter(path) {
                totals.entry(name.clone()).or_default().0 += instructions;
            }
            totals.get_mut(path.last().unwrap()).unwrap().1 += calls;
        }
        totals.retain(|_, (instructions, _)| *instructions > 0);
        assert!(totals.values().any(|&(instructions, _)| instructions > 100), "seed {seed}");

        // A tree has a node for just the stacks under which something ran.
        let ran = paths.iter().filter(|(_, counts)| counts.0 > 0).map(|(path, _)| path);
        let kept = BTreeSet::from_iter(
            ran.flat_map(|path| (1..=path.len()).map(|len| path[..len].to_vec())),
        );
        paths = kept
            .into_iter()
            .map(|path| (path.clone(), paths.remove(&path).unwrap_or_default()))
            .collect();
        for (threads, unit_bytes, batch_len) in [(1, None, 4096), (5, Some(300), 7)] {
            let tuning = Tuning { threads, unit_bytes, batch_len };
            assert!(with_input(&case, tuning, parallel_paths) == paths, "seed {seed}, {tuning:?}");
            assert_eq!(
                with_input(&case, tuning, parallel_totals),
                totals,
                "seed {seed}, {tuning:?}"
            );
        }
    }
}
