//! A search of sorted tables that are larger than the processor's caches.

/// How many parts each round of the search divides its range into.
const WAYS: usize = 8;

/// What [`slice::partition_point`] gives. That waits for one cache miss after another, while this
/// tests several items in each round, and their misses overlap.
#[inline]
pub(crate) fn partition_point<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let (mut start, mut len) = (0, items.len());
    while len >= WAYS {
        let stride = len / WAYS;
        let passed = (1..WAYS).filter(|way| is_before(&items[start + way * stride])).count();
        start += passed * stride;
        len = stride + usize::from(passed == WAYS - 1) * (len % WAYS);
    }
    start + items[start..start + len].partition_point(is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_point_of_every_length_is_found() {
        for len in (0..140).chain([4095, 4096, 4097]) {
            let items = Vec::from_iter(0..len);
            (0..=len)
                .for_each(|point| assert_eq!(partition_point(&items, |&it| it < point), point));
        }
    }
}
