//! A question whose answer needs a decode.

use hwtrace_capture::Result;

use crate::analysis::{Analysis, AnyAnalysis};
use crate::health::Health;

/// Analyses of any types, lent to a decode.
pub type Analyses<'q, 'a> = Vec<&'q mut dyn AnyAnalysis<'a>>;

/// Some analyses, and a function that turns their results into an answer of type `T`.
///
/// Nothing is decoded until its [`analyses`](Self::analyses) are [`run`](crate::run). So queries
/// can be combined first, and then share a decode where their needs allow.
pub struct Query<'a, T>(Box<dyn ErasedQuery<'a, T> + 'a>);

impl<'a, T: 'a> Query<'a, T> {
    /// A query whose `state` holds any number of analyses. `analyses` lists them, and `finish`
    /// makes the answer after the decode.
    pub fn new<S: 'a>(
        state: S,
        analyses: fn(&mut S) -> Analyses<'_, 'a>,
        finish: impl FnOnce(S, &Health) -> Result<T> + 'a,
    ) -> Self {
        Self(Box::new(TypedQuery { state, analyses, finish }))
    }

    /// The query whose answer is `analysis` itself, once it has seen the trace.
    pub fn of(analysis: T) -> Self
    where
        T: Analysis<'a>,
    {
        Self::new(analysis, |analysis| vec![analysis], |analysis, _| Ok(analysis))
    }

    /// A query whose answer needs no decode.
    pub fn ready(answer: T) -> Self {
        Self::new((), |()| Vec::new(), |(), _| Ok(answer))
    }

    pub fn map<U: 'a>(self, next: impl FnOnce(T) -> U + 'a) -> Query<'a, U> {
        self.then(|answer, _| Ok(next(answer)))
    }

    /// As [`map`](Self::map), for a step that can fail, or that reports what did not decode.
    pub fn then<U: 'a>(self, next: impl FnOnce(T, &Health) -> Result<U> + 'a) -> Query<'a, U> {
        Query::new(self, Self::analyses, |query, health| next(query.finish(health)?, health))
    }

    /// Both answers, from one decode where the analyses' needs allow.
    pub fn and<U: 'a>(self, other: Query<'a, U>) -> Query<'a, (T, U)> {
        Query::new(
            (self, other),
            |(one, other)| one.analyses().into_iter().chain(other.analyses()).collect(),
            |(one, other), health| Ok((one.finish(health)?, other.finish(health)?)),
        )
    }

    pub fn analyses(&mut self) -> Analyses<'_, 'a> {
        self.0.analyses()
    }

    /// Gives the answer, after the decode that `health` describes.
    pub fn finish(self, health: &Health) -> Result<T> {
        self.0.finish(health)
    }
}

/// The queries finish in order, and the first error stops the rest.
impl<'a, T: 'a> FromIterator<Query<'a, T>> for Query<'a, Vec<T>> {
    fn from_iter<I: IntoIterator<Item = Query<'a, T>>>(queries: I) -> Self {
        Self::new(
            Vec::from_iter(queries),
            |queries| queries.iter_mut().flat_map(Query::analyses).collect(),
            |queries, health| queries.into_iter().map(|query| query.finish(health)).collect(),
        )
    }
}

/// A [`TypedQuery`] with the types of its state and its function erased.
trait ErasedQuery<'a, T> {
    fn analyses(&mut self) -> Analyses<'_, 'a>;
    fn finish(self: Box<Self>, health: &Health) -> Result<T>;
}

struct TypedQuery<'a, S, F> {
    state: S,
    analyses: fn(&mut S) -> Analyses<'_, 'a>,
    finish: F,
}

impl<'a, T, S, F: FnOnce(S, &Health) -> Result<T>> ErasedQuery<'a, T> for TypedQuery<'a, S, F> {
    fn analyses(&mut self) -> Analyses<'_, 'a> {
        (self.analyses)(&mut self.state)
    }

    fn finish(self: Box<Self>, health: &Health) -> Result<T> {
        (self.finish)(self.state, health)
    }
}
