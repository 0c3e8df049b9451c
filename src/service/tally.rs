//! A count that knows whose each part of it is.

use smallvec::SmallVec;

use crate::lock::Account;

/// In the order of the accounts, and with no zeros. Every kept record has one, so it is small.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally(SmallVec<[(Option<Account>, u32); 2]>);

impl Tally {
    pub fn all(&self) -> usize {
        self.0.iter().map(|(_, count)| *count as usize).sum()
    }

    pub fn of(&self, account: Account) -> usize {
        let position = self.position(Some(account));
        position.map_or(0, |position| self.0[position].1 as usize)
    }

    pub fn add(&mut self, account: Option<Account>, count: usize) {
        match self.position(account) {
            Ok(position) => self.0[position].1 += count as u32,
            Err(position) if count > 0 => self.0.insert(position, (account, count as u32)),
            Err(_) => {}
        }
    }

    pub fn remove(&mut self, account: Option<Account>, count: usize) {
        let position = self
            .position(account)
            .expect("only what was added is removed");
        self.0[position].1 -= count as u32;
        if self.0[position].1 == 0 {
            self.0.remove(position);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for &(account, count) in &other.0 {
            self.add(account, count as usize);
        }
    }

    pub fn remove_all(&mut self, other: &Self) {
        for &(account, count) in &other.0 {
            self.remove(account, count as usize);
        }
    }

    fn position(&self, account: Option<Account>) -> Result<usize, usize> {
        self.0
            .binary_search_by_key(&account, |(account, _)| *account)
    }
}
