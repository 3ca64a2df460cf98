//! The journal is divided by run, so that its streams sync side by side and have leaders of their own.

use crate::RunId;

/// One of the journal's streams. A run belongs to one by the first digit of its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub index: u32,
    pub count: u32,
}

impl Partition {
    /// One for each hexadecimal digit.
    pub const MOST: u32 = 16;

    pub fn of(run: &RunId, count: u32) -> Self {
        let digit = run.value.chars().next().and_then(|digit| digit.to_digit(Self::MOST)).unwrap_or(0);
        Self { index: digit * count / Self::MOST, count }
    }

    pub fn holds(self, run: &RunId) -> bool {
        Self::of(run, self.count) == self
    }

    /// Those that its runs' ids begin with.
    pub fn digits(self) -> impl Iterator<Item = char> {
        let own = (0..Self::MOST).filter(move |digit| digit * self.count / Self::MOST == self.index);
        own.filter_map(|digit| char::from_digit(digit, Self::MOST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_digit_is_of_one_partition_and_none_is_empty() {
        for count in 1..=Partition::MOST {
            let mut all = String::new();
            for partition in (0..count).map(|index| Partition { index, count }) {
                assert_ne!(partition.digits().count(), 0);
                assert!(partition.digits().all(|digit| partition.holds(&RunId { value: digit.into() })));
                all.extend(partition.digits());
            }
            assert_eq!(all, "0123456789abcdef");
        }
    }
}
