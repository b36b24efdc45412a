//! What a training run saw, in the JSON form of winliner's profiles with two more fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Error;
use super::survey::Survey;

/// The callees of each indirect call, and perhaps how often other instructions ran.
///
/// Read and write it with `serde_json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// The fingerprint of the code that was profiled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) module: Option<String>,
    pub(super) call_sites: BTreeMap<u32, CallSite>,
    /// By the position of a body among those of the file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) functions: BTreeMap<u32, Executions>,
}

/// How often control reached an instruction, by its offset in the function's body.
pub(super) type Executions = BTreeMap<u32, u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CallSite {
    pub total_call_count: u64,
    /// By table index. These may sum to less than the total.
    pub callee_to_count: BTreeMap<u32, u64>,
}

impl Profile {
    /// Reads the globals of an instance that has [`Strategy::ThreeGlobals`](super::Strategy).
    ///
    /// `read_global` gives the exported global of that name, zero-extended, if there is one.
    pub fn from_three_globals(
        mut read_global: impl FnMut(&str) -> Option<u64>,
    ) -> Result<Self, Error> {
        let mut profile = Self::default();
        for site in 0..u32::MAX {
            let [total, callee, count] = three_global_names(site);
            let Some(total) = read_global(&total) else {
                break;
            };
            let mut read = |name: String| {
                read_global(&name).ok_or_else(|| Error::Counters(format!("{name} is missing")))
            };
            let (callee, count) = (read(callee)?, read(count)?);
            let refuse = |what: &str| Error::Counters(format!("call site {site} has {what}"));
            let callee = u32::try_from(callee).map_err(|_| refuse("a callee beyond 32 bits"))?;
            if count > total {
                return Err(refuse("more calls of one callee than in all"));
            }
            profile.add_site(site, total, [(callee, count)]);
        }
        Ok(profile)
    }

    /// Adds the counts of another run. Sums stop at the largest `u64`.
    ///
    /// Fails, and changes nothing, if the two are known to be of different modules.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        match (&self.module, &other.module) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                return Err(Error::OtherModule("the fingerprints differ".to_owned()));
            }
            (Some(_), _) => {}
            (None, theirs) => self.module.clone_from(theirs),
        }
        for (&number, site) in &other.call_sites {
            let callees = site.callee_to_count.clone();
            self.add_site(number, site.total_call_count, callees);
        }
        for (&function, executions) in &other.functions {
            let ours = self.functions.entry(function).or_default();
            for (&offset, &count) in executions {
                add(ours.entry(offset).or_default(), count);
            }
        }
        Ok(())
    }

    /// Whether nothing was counted.
    pub fn is_empty(&self) -> bool {
        let mut executions = self.functions.values().flat_map(Executions::values);
        self.indirect_calls() == 0 && executions.all(|&count| count == 0)
    }

    /// The calls at all indirect sites together.
    pub fn indirect_calls(&self) -> u64 {
        let totals = self.call_sites.values().map(|site| site.total_call_count);
        totals.fold(0, u64::saturating_add)
    }

    pub(super) fn add_site(
        &mut self,
        number: u32,
        total: u64,
        callees: impl IntoIterator<Item = (u32, u64)>,
    ) {
        if total == 0 {
            return;
        }
        let site = self.call_sites.entry(number).or_default();
        add(&mut site.total_call_count, total);
        for (callee, count) in callees.into_iter().filter(|&(_, count)| count > 0) {
            add(site.callee_to_count.entry(callee).or_default(), count);
        }
    }

    /// Without a fingerprint, only a site or function that the file lacks gives a stranger away.
    pub(super) fn check_against(&self, survey: &Survey<'_>) -> Result<(), Error> {
        if (self.module.as_ref()).is_some_and(|module| *module != survey.fingerprint) {
            return Err(Error::OtherModule(
                "the code has changed since it was profiled, or never was the same".to_owned(),
            ));
        }
        let limits = [
            (
                "indirect call site",
                self.call_sites.keys().last(),
                survey.sites.len() as u32,
            ),
            (
                "function",
                self.functions.keys().last(),
                survey.body_count(),
            ),
        ];
        for (what, last, count) in limits {
            if let Some(last) = last.filter(|&&last| last >= count) {
                return Err(Error::OtherModule(format!(
                    "it names {what} {last}, and there are {count}"
                )));
            }
        }
        Ok(())
    }
}

fn add(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}

pub(super) fn three_global_names(site: u32) -> [String; 3] {
    ["total", "last_callee", "last_callee_count"]
        .map(|part| format!("__winliner_call_site_{site}_{part}"))
}

/// Collects the calls that [`Strategy::HostCalls`](super::Strategy) reports.
#[derive(Clone, Debug, Default)]
pub struct ProfileBuilder(Profile);

impl ProfileBuilder {
    /// A builder that has seen no call.
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes one call. The arguments are those of the import `winliner.add_indirect_call`.
    pub fn add_indirect_call(&mut self, callee: u32, call_site: u32) {
        self.0.add_site(call_site, 1, [(callee, 1)]);
    }

    /// The profile of the calls so far.
    pub fn build(self) -> Profile {
        self.0
    }
}
