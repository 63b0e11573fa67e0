//! An instance's health, and the ways to select instances.

use std::fmt;

use serde::{Deserialize, Serialize};

/// From best to worst: an instance has the worst status of its checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Passing,
    Warning,
    Critical,
    Maintenance,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Passing, Self::Warning, Self::Critical, Self::Maintenance];

    pub fn name(self) -> &'static str {
        match self {
            Self::Passing => "passing",
            Self::Warning => "warning",
            Self::Critical => "critical",
            Self::Maintenance => "maintenance",
        }
    }

    /// In any letter case.
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|status| status.name().eq_ignore_ascii_case(text.trim()))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StatusSet(u8);

impl StatusSet {
    pub const PASSING: Self = Self(1);
    pub const ANY: Self = Self(0b1111);

    /// Reads `any`, or statuses joined by commas. The error is the word that is neither.
    pub fn parse(text: &str) -> Result<Self, &str> {
        text.split(',').map(str::trim).try_fold(Self(0), |set, word| match Status::parse(word) {
            Some(status) => Ok(Self(set.0 | 1 << status as u8)),
            None if word.eq_ignore_ascii_case("any") => Ok(Self::ANY),
            None => Err(word),
        })
    }

    pub fn contains(self, status: Status) -> bool {
        self.0 & 1 << status as u8 != 0
    }

    pub fn is_any(self) -> bool {
        self == Self::ANY
    }
}

/// The share of a service's instances that failing checks can't take its list below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Floor(u8);

impl Floor {
    pub const NONE: Self = Self(0);

    /// The error quotes nothing.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let percent = text.trim().trim_end_matches('%').trim_end().parse().ok().filter(|percent| *percent <= 100);
        percent.map(Self).ok_or("a floor is a whole percentage, from 0% to 100%")
    }

    pub fn of(self, registered: usize) -> usize {
        (registered * usize::from(self.0)).div_ceil(100)
    }
}

impl fmt::Display for Floor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// Which of a service's instances a template wants.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Selection {
    /// An instance needs all of them.
    pub tags: Vec<String>,
    pub statuses: StatusSet,
    /// Unset: the config's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
}

impl Selection {
    pub fn any() -> Self {
        Self { tags: Vec::new(), statuses: StatusSet::ANY, floor: None }
    }

    pub fn passing() -> Self {
        Self { tags: Vec::new(), statuses: StatusSet::PASSING, floor: None }
    }
}

/// Nothing for the default, which is every passing instance.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tags.iter().try_for_each(|tag| write!(f, " tag={tag}"))?;
        self.floor.iter().try_for_each(|floor| write!(f, " floor={floor}"))?;
        match self.statuses {
            StatusSet::PASSING => Ok(()),
            StatusSet::ANY => f.write_str(" status=any"),
            set => {
                let names: Vec<_> = Status::ALL.into_iter().filter(|s| set.contains(*s)).map(Status::name).collect();
                write!(f, " status={}", names.join(","))
            }
        }
    }
}
