//! The trace in samples, from `perf record --aux-sample`.

use hwtrace_tests::perf::{Attr, Sample, sample_type};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn trace_that_samples_share_comes_once(
        stream in prop::collection::vec(any::<u8>(), 600),
        zeros in prop::collection::vec(0..600usize, 0..200),
        steps in prop::collection::vec(prop_oneof![0..=40usize, 64..80usize], 1..7),
    ) {
        const SIZE: usize = 64;
        let mut stream = stream;
        zeros.into_iter().for_each(|at| stream[at] = 0);
        let cycles = Attr::cycles(1000);
        let sample_type = cycles.sample_type | sample_type::AUX;
        let header = header().event(Attr { sample_type, aux_sample_size: SIZE as u32, ..cycles });
        let (mut expected, mut start) = (Vec::<std::ops::Range<usize>>::new(), 0);
        let capture = sound(header, |perf| {
            for step in steps {
                start += step;
                perf.sample(2, &Sample { aux: stream[start..][..SIZE].into(), ..Sample::default() });
                match expected.last_mut().filter(|_| step < SIZE) {
                    Some(run) => run.end = start + SIZE,
                    None => expected.push(start..start + SIZE),
                }
            }
        });
        let found = Vec::from_iter(chunks(&capture).iter().map(|chunk| chunk.data.to_vec()));
        prop_assert_eq!(found, Vec::from_iter(expected.into_iter().map(|run| stream[run].to_vec())));
    }
}
