//! What nodes post in a record for the waiters of that key, on whichever node those are.
//!
//! A post changes the record, so no node can grant the key again without having read it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    claim::Claim,
    names::{Lease, NodeId},
    queue::{Line, Ticket, WaiterId},
    time::StoreTime,
    verdict::Verdict,
};
use crate::timing::{POST_LIFE, SHOW_LIFE, SUPERSEDE_LIFE};

/// Beyond this many, the oldest posts make way, so that a flood cannot bloat the record.
const MOST_POSTS: usize = 256;

/// The posts of one record, the oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board(Vec<Post>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Post {
    message: Message,
    until: StoreTime,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Message {
    /// Waiters with `supersede` give up if their ticket is before this one.
    Supersede(Ticket),
    /// The waiter with `lease` gives up if its ticket is before `before`.
    Withdraw {
        lease: Lease,
        before: Ticket,
        search: Search,
    },
    /// The waiter with this ticket has come back through this node, so no other need keep its place.
    Move(Ticket, NodeId),
    /// Every node is to show its first waiters in its delegate.
    Show,
}

/// How far the search for a withdrawn waiter has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Search {
    NotOn(Vec<NodeId>),
    Found,
    /// Whoever withdrew it has been told.
    Reported,
}

/// What has come of a withdrawal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Withdrawal {
    /// The lease was queued, and will not be granted.
    Done,
    /// Other nodes have yet to say whether they have it.
    Pending,
    /// It was not queued.
    NotQueued,
}

impl Board {
    /// Whether it has no post.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// When the next post runs out.
    pub fn next_change(&self) -> Option<StoreTime> {
        self.0.iter().map(|post| post.until).min()
    }

    /// The waiters in `line` that are to give up.
    pub fn dismissed<'a>(&'a self, line: &'a Line) -> impl Iterator<Item = WaiterId> + 'a {
        self.messages().flat_map(|message| match message {
            Message::Supersede(before) => line.superseding_before(*before).collect(),
            Message::Withdraw { lease, before, .. } => line.naming(lease, *before).collect(),
            Message::Move(..) | Message::Show => Vec::new(),
        })
    }

    /// Whether `node`, which has waiters in `line`, has something to reply to.
    pub fn awaits(&self, node: NodeId, line: &Line) -> bool {
        self.messages().any(|message| match message {
            Message::Withdraw {
                search: Search::NotOn(nodes),
                ..
            } => !nodes.contains(&node),
            Message::Move(ticket, to) => *to != node && line.kept_places(*ticket).next().is_some(),
            _ => false,
        })
    }

    /// Whether nodes are to show their waiters.
    pub fn asks_to_show(&self) -> bool {
        self.messages().any(|message| *message == Message::Show)
    }

    /// Why a claim with `ticket` is to give up, if it is.
    pub(super) fn objection(&self, claim: &Claim, ticket: Ticket) -> Option<Verdict> {
        self.messages().find_map(|message| match message {
            Message::Supersede(before) if claim.supersede && ticket < *before => {
                Some(Verdict::Superseded)
            }
            Message::Withdraw { lease, before, .. }
                if *lease == claim.lease && ticket < *before =>
            {
                Some(Verdict::Withdrawn)
            }
            _ => None,
        })
    }

    /// The first ticket that no post objects to.
    pub(super) fn first_free_ticket(&self) -> Ticket {
        let bounds = self.messages().filter_map(|message| match message {
            Message::Supersede(before) | Message::Withdraw { before, .. } => Some(*before),
            Message::Move(..) | Message::Show => None,
        });
        bounds.max().unwrap_or_default()
    }

    pub(super) fn has_moved(&self, ticket: Ticket, to: NodeId) -> bool {
        self.messages()
            .any(|message| *message == Message::Move(ticket, to))
    }

    pub(super) fn is_searching_for(&self, lease: &Lease) -> bool {
        self.search_for(lease).is_some()
    }

    pub(super) fn drop_stale(&mut self, now: StoreTime) {
        self.0
            .retain(|post| post.until.is_to_come(now, post.message.life()));
    }

    pub(super) fn supersede(&mut self, ticket: Ticket, now: StoreTime) {
        let is_later =
            |message: &Message| matches!(message, Message::Supersede(later) if *later > ticket);
        if !self.messages().any(is_later) {
            self.0
                .retain(|post| !matches!(post.message, Message::Supersede(_)));
            self.post(Message::Supersede(ticket), now);
        }
    }

    pub(super) fn move_place(&mut self, ticket: Ticket, to: NodeId, now: StoreTime) {
        self.0
            .retain(|post| !matches!(post.message, Message::Move(moved, _) if moved == ticket));
        self.post(Message::Move(ticket, to), now);
    }

    pub(super) fn ask_to_show(&mut self, now: StoreTime) {
        if !self.asks_to_show() {
            self.post(Message::Show, now);
        }
    }

    /// Begins a withdrawal, or sees what has come of it. `others` are the other nodes with waiters.
    pub(super) fn withdraw(
        &mut self,
        lease: &Lease,
        before: Ticket,
        is_queued_here: bool,
        others: &[NodeId],
        now: StoreTime,
    ) -> Withdrawal {
        let position = self.search_for(lease);
        let search = position.and_then(|position| self.0[position].message.search());
        let (outcome, new_search) = match search {
            _ if is_queued_here => (Withdrawal::Done, Some(Search::Reported)),
            None if others.is_empty() => (Withdrawal::NotQueued, None),
            None => (Withdrawal::Pending, Some(Search::NotOn(Vec::new()))),
            Some(Search::NotOn(nodes)) if others.iter().all(|other| nodes.contains(other)) => {
                (Withdrawal::NotQueued, None)
            }
            Some(Search::NotOn(_)) => return Withdrawal::Pending,
            Some(search) => {
                *search = Search::Reported;
                return Withdrawal::Done;
            }
        };
        if let Some(position) = position {
            self.0.remove(position);
        }
        if let Some(search) = new_search {
            let lease = lease.clone();
            self.post(
                Message::Withdraw {
                    lease,
                    before,
                    search,
                },
                now,
            );
        }
        outcome
    }

    /// Replies for `node` to what it is awaited for. Returns the kept places that it is to give up.
    pub(super) fn reply(&mut self, node: NodeId, line: &Line) -> Vec<WaiterId> {
        let mut given_up = Vec::new();
        self.0.retain_mut(|post| match &mut post.message {
            Message::Withdraw {
                lease,
                before,
                search,
            } => {
                match search {
                    Search::NotOn(_) if line.naming(lease, *before).next().is_some() => {
                        *search = Search::Found
                    }
                    Search::NotOn(nodes) if !nodes.contains(&node) => nodes.push(node),
                    _ => {}
                }
                true
            }
            Message::Move(ticket, to) if *to != node => {
                let kept = line.kept_places(*ticket).next();
                given_up.extend(kept);
                kept.is_none()
            }
            _ => true,
        });
        given_up
    }

    fn messages(&self) -> impl Iterator<Item = &Message> {
        self.0.iter().map(|post| &post.message)
    }

    fn search_for(&self, wanted: &Lease) -> Option<usize> {
        self.messages().position(|message| {
            matches!(message, Message::Withdraw { lease, search, .. } if lease == wanted && *search != Search::Reported)
        })
    }

    fn post(&mut self, message: Message, now: StoreTime) {
        // A post from this very draft has not been acted on yet.
        let can_go = |old: &Post| {
            old.until < now + old.message.life() && !matches!(old.message, Message::Supersede(_))
        };
        while self.0.len() >= MOST_POSTS
            && let Some(oldest) = self.0.iter().position(can_go)
        {
            self.0.remove(oldest);
        }
        let until = now + message.life();
        self.0.push(Post { message, until });
    }
}

impl Message {
    fn life(&self) -> Duration {
        match self {
            Self::Supersede(_) => SUPERSEDE_LIFE,
            Self::Withdraw { .. } | Self::Move(..) => POST_LIFE,
            Self::Show => SHOW_LIFE,
        }
    }

    fn search(&mut self) -> Option<&mut Search> {
        match self {
            Self::Withdraw { search, .. } => Some(search),
            _ => None,
        }
    }
}
