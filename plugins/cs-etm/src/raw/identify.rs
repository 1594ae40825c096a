//! Works out the protocol and the registers of one source from a sample of its bytes.

use std::hash::Hasher;

use super::cores::{CORES, KnownCore};
use super::firmware::Firmware;
use super::settings::{NamedProtocol, RawSettings};
use crate::config::{Armv7Config, Etm4Config, SoftwareProtocol, UnitConfig};
use crate::decoders::flow_protocol;
use crate::evidence::Evidence;
use crate::software::explained_bytes;
use crate::stream::SyncFinder;

/// Fewer bytes than this can be packets by chance.
const MIN_EXPLAINED: usize = 8;
/// With no sync to go by, so can this many, in one of the many streams that wrong framings give.
const MIN_UNSYNCED: usize = 128;
/// A sample can end this many bytes into one of an ITM's usual packets.
const MAX_CUT: usize = 4;
/// The A-syncs of all the instruction protocols end in this.
const SYNC_END: &[u8] = &[0, 0, 0, 0, 0, 0x80];
const GIVE_REGISTERS: &str = "--plugin-option cs-etm.registers";

/// What a source turned out to be.
pub struct Identity {
    /// It is [`UnitConfig::Undecoded`] if the bytes leave something open that matters.
    pub config: UnitConfig,
    /// The known cores that read the sample in this way.
    pub cores: Vec<&'static str>,
    /// How many bytes of the sample are its packets.
    pub explained: usize,
    /// Whether that is too little to rule out chance, if most of the buffer is unexplained.
    pub is_doubtful: bool,
    /// Whether it is instruction trace with an address in the program.
    is_in_program: bool,
}

pub struct Identifier<'a> {
    pub settings: &'a RawSettings,
    pub firmware: &'a Firmware,
}

/// One way to read a sample as instruction trace, and how well it went.
struct Trial {
    core: &'static str,
    config: UnitConfig,
    evidence: Evidence,
    /// The length of the stretches between A-syncs that have no bad packet.
    explained: usize,
    /// The length of all the stretches.
    synced: usize,
    /// How many of its addresses lie in the program.
    hits: usize,
}

impl Trial {
    /// Whether the bad packets are few enough to be damage. Damage seldom looks like speculation.
    fn fits(&self) -> bool {
        let lacks_speculation =
            self.evidence.has_speculation && !self.config.features().speculation;
        let tenths = if lacks_speculation { 9 } else { 5 };
        10 * self.explained >= tenths * self.synced
    }
}

impl Identifier<'_> {
    /// `None` if the sample is in no protocol, or is too short to tell.
    pub fn identify(&self, trace_id: u8, sample: &[u8]) -> Option<Identity> {
        let software = |protocol| Identity {
            config: UnitConfig::Software(protocol),
            cores: Vec::new(),
            explained: explained_bytes(protocol, sample),
            is_doubtful: false,
            is_in_program: false,
        };
        let named = self.settings.protocol_of(trace_id);
        if let Some(NamedProtocol::Software(protocol)) = named {
            return Some(software(protocol));
        }
        let instructions = self.instruction_trace(named, sample);
        if named.is_some() {
            return instructions.or_else(|| self.as_described(named?));
        }
        // Only an ITM can be recognised without a sync, and so has to explain most of the sample.
        let len = without_padding(sample).iter().skip_while(|&&byte| byte == 0).count();
        let itm = Some(software(SoftwareProtocol::Itm))
            .filter(|itm| 5 * itm.explained >= 4 * len)
            .map(|itm| Identity { is_doubtful: itm.explained < MIN_UNSYNCED, ..itm });
        // An ITM's sync is an A-sync too, and its regular packets can pass for ETMv3's by chance.
        let is_all_itm =
            itm.as_ref().is_some_and(|itm| !itm.is_doubtful && itm.explained + MAX_CUT >= len);
        let instructions = instructions.filter(|it| it.is_in_program || !is_all_itm);
        let all = [itm, Some(software(SoftwareProtocol::Stm)), instructions].into_iter().flatten();
        all.filter(|it| it.explained >= MIN_EXPLAINED).max_by_key(|it| it.explained)
    }

    fn instruction_trace(&self, named: Option<NamedProtocol>, sample: &[u8]) -> Option<Identity> {
        memchr::memmem::find(sample, SYNC_END)?;
        let configs = self.cores().flat_map(|core| {
            let configs = variants(&core.config).into_iter();
            configs.filter_map(|config| Some((core.name, self.settings.with_registers(config)?)))
        });
        let configs = configs.filter(|(_, it)| named.is_none_or(|named| named.is_that_of(it)));
        let mut trials = Vec::from_iter(configs.filter_map(|it| self.trial(it, sample)));
        // Damage can favour a wrong configuration by a little, so all near the best stay in.
        for score in [|trial: &Trial| trial.explained, |trial: &Trial| trial.hits] {
            let best = trials.iter().map(score).max()?;
            trials.retain(|trial| 10 * score(trial) >= 9 * best);
        }
        let first = trials.first()?;
        let mut cores = Vec::from_iter(trials.iter().map(|trial| trial.core));
        cores.dedup();
        let undecided = |reason| UnitConfig::Undecoded { name: "undecided".to_owned(), reason };
        let config = match trials.iter().find(|other| !self.decode_alike(first, other)) {
            _ if !first.fits() && !self.settings.gives_options() => undecided(format!(
                "the trace has too many bad packets when it is read as for {}; check --plugin-option cs-etm.core, or give {}",
                cores.join(", "),
                registers_to_give(&first.config),
            )),
            None if self.settings.gives_options() => first.config.clone(),
            None => with_options(&first.config, &first.evidence),
            Some(other)
                if other.core == first.core && matches!(first.config, UnitConfig::Armv7(_)) =>
            {
                undecided(format!(
                    "the bytes do not show whether the {} traced cycles or context IDs; give {GIVE_REGISTERS}=ETMCR=VALUE",
                    first.config.name()
                ))
            }
            Some(_) => undecided(format!(
                "the bytes fit cores that decode them differently ({}); name one with --plugin-option cs-etm.core=NAME, or give {}",
                cores.join(", "),
                registers_to_give(&first.config),
            )),
        };
        // Even if no known core reads the rest, the syncs are a sign that the framing is right.
        let explained = first.explained.max(first.evidence.starts * MIN_EXPLAINED);
        Some(Identity {
            config,
            cores,
            explained,
            is_doubtful: false,
            is_in_program: first.hits > 0,
        })
    }

    /// The source as the options describe it, for when its first sync lies beyond the sample.
    fn as_described(&self, protocol: NamedProtocol) -> Option<Identity> {
        self.settings.format.filter(|_| self.settings.gives_options())?;
        let mut configs =
            self.cores().filter_map(|core| self.settings.with_registers(core.config.clone()));
        let config = configs.find(|config| protocol.is_that_of(config))?;
        let (cores, explained, is_doubtful, is_in_program) = Default::default();
        Some(Identity { config, cores, explained, is_doubtful, is_in_program })
    }

    /// The cores that the user has named, or else those that can run the program.
    fn cores(&self) -> impl Iterator<Item = &'static KnownCore> {
        let named = &self.settings.cores;
        let possible =
            CORES.iter().filter(|it| named.is_empty() && self.firmware.runs_on(it.family));
        named.iter().copied().chain(possible)
    }

    /// `None` if the sample does not start as this protocol does.
    fn trial(&self, (core, config): (&'static str, UnitConfig), sample: &[u8]) -> Option<Trial> {
        let mut protocol = flow_protocol(&config)?;
        let finder = SyncFinder::new(protocol.sync_format().zeros);
        let (mut evidence, mut explained) = (Evidence::default(), 0);
        let mut next = finder.find(sample);
        let synced = sample.len() - next?;
        while let Some(sync) = next {
            let start = sync + finder.packet().len();
            next = finder.find(&sample[start..]).map(|len| start + len);
            let end = next.unwrap_or(sample.len());
            if protocol.examine(&sample[start..end], &mut evidence) {
                explained += end - sync;
            }
        }
        let hits = evidence.addresses.drain(..).filter(|&it| self.firmware.has_code_at(it)).count();
        (evidence.starts > 0).then_some(Trial { core, config, evidence, explained, synced, hits })
    }

    /// Whether two trials that read the same packets would also make the same flow of them.
    fn decode_alike(&self, one: &Trial, other: &Trial) -> bool {
        let key = |Trial { config, evidence, .. }: &Trial| {
            let (m_profile, depth) = match config {
                UnitConfig::Etm4(it) => (it.m_profile, it.max_speculation()),
                UnitConfig::Armv7(it) => (it.m_profile, 0),
                _ => (false, 0),
            };
            let waits = config.waypoints().waits && self.firmware.has_waits;
            (evidence.digest.finish(), m_profile, evidence.has_speculation.then_some(depth), waits)
        };
        key(one) == key(other)
    }
}

/// `bytes` up to the last that is not zero.
pub fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// `config` with each setting of the options that change the layout of packets. Only the A- and
/// R-profile cores of Armv7 have such options.
fn variants(config: &UnitConfig) -> Vec<UnitConfig> {
    let &UnitConfig::Armv7(base @ Armv7Config { m_profile: false, .. }) = config else {
        return vec![config.clone()];
    };
    let with_cycles = [0, Armv7Config::CYCLE_ACCURATE].into_iter();
    let values = with_cycles.flat_map(|cycles| (0..4).map(move |id_size| cycles | id_size << 14));
    values.map(|etmcr| UnitConfig::Armv7(Armv7Config { etmcr, ..base })).collect()
}

/// `config` with the options on that the trace shows. A return stack leaves no sign in the packets,
/// but sound trace without one decodes the same with one, so it is taken to be on.
fn with_options(config: &UnitConfig, evidence: &Evidence) -> UnitConfig {
    let seen = |is_seen: bool, option: u32| if is_seen { option } else { 0 };
    match *config {
        UnitConfig::Armv7(it) => {
            let timestamps = seen(evidence.has_timestamps, Armv7Config::TIMESTAMPS);
            let etmcr = it.etmcr | timestamps | Armv7Config::RETURN_STACK;
            UnitConfig::Armv7(Armv7Config { etmcr, ..it })
        }
        UnitConfig::Etm4(it) => {
            let configr = seen(evidence.has_timestamps, Etm4Config::TIMESTAMPS)
                | seen(evidence.has_cycle_counts, Etm4Config::CYCLE_COUNTS)
                | Etm4Config::RETURN_STACK;
            UnitConfig::Etm4(Etm4Config { configr, ..it })
        }
        _ => config.clone(),
    }
}

fn registers_to_give(config: &UnitConfig) -> String {
    let names: &[_] = match config {
        UnitConfig::Armv7(_) => &["ETMCR", "ETMCCER", "ETMIDR"],
        _ => &["TRCCONFIGR", "TRCIDR0", "TRCIDR1", "TRCIDR2", "TRCIDR8"],
    };
    format!("{GIVE_REGISTERS}={}=VALUE", names.join("=VALUE,"))
}
