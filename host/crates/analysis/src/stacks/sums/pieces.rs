//! What each stack did, written down in pieces that any thread can sum.

use std::mem;
use std::ops::Range;

use hwtrace_plugin_api::ContextId;

use crate::stacks::shortcut::{Activation, Activations, Shortcut};
use crate::stacks::trie::{PathNode, ROOT, Trie};
use crate::stacks::{FunctionId, Functions};

/// Part of what ran on one stack. It names all of its callers, and so depends on no other piece.
#[derive(Default)]
pub(super) struct StackPiece {
    /// The class of its contexts.
    pub class: ContextId,
    /// The callers that the stack gained at its root, innermost first. They are the callers of the
    /// earlier pieces too.
    pub adopted: Vec<FunctionId>,
    /// What the rules followed. Depths count from the outermost frame before any adoption, and wrap
    /// around for the adopted callers.
    followed: Vec<Activation>,
    shortcuts: Vec<PlacedShortcut>,
}

struct PlacedShortcut {
    activations: Activations,
    range: Range<usize>,
    /// How many of the piece's `followed` come before it.
    before: usize,
    /// The depth of its base.
    base: u32,
}

impl StackPiece {
    pub fn is_empty(&self) -> bool {
        self.followed.is_empty()
    }

    fn len(&self) -> usize {
        let shortcuts = self.shortcuts.iter().map(|shortcut| shortcut.range.len());
        self.adopted.len() + self.followed.len() + shortcuts.sum::<usize>()
    }
}

/// Sums pieces by path. The label of a root is a class of contexts, and any other is a function.
pub(super) fn trie_of(pieces: &[StackPiece], functions: &Functions<'_>) -> Trie {
    let len = pieces.iter().map(StackPiece::len).sum::<usize>();
    // `path` has the latest node at each depth.
    let (mut trie, mut path) = (Trie::with_capacity(len / 4), vec![0; len + 1]);
    for StackPiece { class, adopted, followed, shortcuts } in pieces {
        path[0] = trie.add(ROOT, PathNode::new(class.0, 0));
        let mut add = |list: &[Activation], base: u32| add_list(&mut trie, &mut path, list, base);
        for (depth, &caller) in (0..).zip(adopted.iter().rev()) {
            add(&[Activation::new(caller, depth, 0, false)], 0);
        }
        let (root, mut done) = (adopted.len() as u32, 0);
        for PlacedShortcut { activations, range, before, base } in shortcuts {
            add(&followed[mem::replace(&mut done, *before)..*before], root);
            add(&activations[range.clone()], base.wrapping_add(root));
        }
        add(&followed[done..], root);
    }
    if functions.has_inlined() { with_inlined_callers(trie, functions) } else { trie }
}

/// A frame is written down as its innermost function. This adds those that it was inlined into.
fn with_inlined_callers(frames: Trie, functions: &Functions<'_>) -> Trie {
    let mut trie = Trie::with_capacity(frames.nodes.len() * 2);
    let (mut places, mut callers) = (Vec::with_capacity(frames.nodes.len()), Vec::new());
    for (node, parent) in frames.nodes {
        let Some(&parent) = places.get(parent as usize) else {
            places.push(trie.add(ROOT, node));
            continue;
        };
        callers.extend(functions.outwards(FunctionId(node.label)).skip(1));
        let callers = callers.drain(..).rev().map(|caller| PathNode::new(caller.0, 0));
        places.push(callers.chain([node]).fold(parent, |parent, node| {
            let depth = trie.nodes[parent as usize].0.depth + 1;
            trie.add(parent, PathNode { depth, ..node })
        }));
    }
    trie
}

#[inline(never)]
fn add_list(trie: &mut Trie, path: &mut [u32], list: &[Activation], base: u32) {
    for activation in list {
        let (label, depth) = (activation.function.0, activation.depth.wrapping_add(base) + 1);
        let node = PathNode { label, depth, own: activation.own(), calls: activation.calls() };
        path[depth as usize] = trie.add(path[depth as usize - 1], node);
    }
}

/// Writes the pieces of one stack.
#[derive(Default)]
pub(super) struct PieceWriter {
    piece: StackPiece,
    /// The frames that are open, the outermost first.
    path: Vec<FunctionId>,
}

impl PieceWriter {
    pub fn new(class: ContextId) -> Self {
        Self { piece: StackPiece { class, ..StackPiece::default() }, path: Vec::new() }
    }

    pub fn piece(&self) -> &StackPiece {
        &self.piece
    }

    /// Ends the current piece.
    pub fn take(&mut self) -> StackPiece {
        let next = StackPiece { class: self.piece.class, ..StackPiece::default() };
        mem::replace(&mut self.piece, next)
    }

    /// Starts an empty piece with the frames that are open, and returns how many those are. It must
    /// come before anything else is written.
    pub fn begin(&mut self) -> usize {
        for (index, &function) in self.path.iter().enumerate() {
            self.piece.followed.push(Activation::new(function, self.depth(index), 0, false));
        }
        self.path.len()
    }

    #[inline]
    pub fn enter(&mut self, function: FunctionId, is_call: bool) {
        self.piece.followed.push(Activation::new(
            function,
            self.depth(self.path.len()),
            0,
            is_call,
        ));
        self.path.push(function);
    }

    #[inline]
    pub fn leave(&mut self) {
        self.path.pop();
    }

    #[inline]
    pub fn ran(&mut self, instructions: u64) {
        let top = self.path.len() - 1;
        self.piece.followed.push(Activation::new(
            self.path[top],
            self.depth(top),
            instructions,
            false,
        ));
    }

    pub fn shortcut(&mut self, shortcut: &Shortcut, activations: &Activations) {
        let (top, before) = (self.path.len() - 1, self.piece.followed.len());
        let (activations, range) = (activations.clone(), shortcut.activations.clone());
        self.piece.shortcuts.push(PlacedShortcut {
            activations,
            range,
            before,
            base: self.depth(top),
        });
        self.path[top] = shortcut.base_innermost;
        self.path.extend(shortcut.open.iter().map(|frame| frame.innermost));
    }

    /// Leaves all frames, and enters the function that turns out to be the caller of all that the
    /// stack has done.
    pub fn adopt(&mut self, caller: FunctionId) {
        self.piece.adopted.push(caller);
        self.path.clear();
        self.path.push(caller);
    }

    /// The depth of the frame at this index of the path.
    #[inline]
    fn depth(&self, index: usize) -> u32 {
        (index as u32).wrapping_sub(self.piece.adopted.len() as u32)
    }
}
