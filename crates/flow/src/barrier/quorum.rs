//! Votes. A mark is `<voter group>:<vote as JSON>`, with nothing after the colon for a vote that counts for nobody.

use std::collections::BTreeMap;

use quorate_plan::{ConflictResolution, Fallback, Fork, Quorum, VotingFunction, canonical};
use quorate_wire::{Arrival, Code, Data, Ending, Error, Notes, Status};
use serde_json::{Value, json};

use super::{Resolution, Tally};

const ABSTAIN: &str = "abstain";
const MAX_VOTE_BYTES: usize = 256;
/// Weights are counted in whole millionths, so that a sum does not depend on the order of its terms.
const UNIT: f64 = 1e6;
/// Stand for values that nobody has voted for yet. Neither is JSON, so no vote can equal them.
const UNSEEN: [&str; 2] = ["?", "??"];

/// For each value, as JSON, how many voters of each group chose it.
type Ballots<'a> = BTreeMap<&'a str, BTreeMap<usize, u32>>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Count<'a> {
    Reached(&'a str),
    Plurality(&'a str),
    Conflict,
    Missed,
}

/// The voter's vote. Letter case is ignored for `abstain` and for the values in `proceed_on`.
pub fn vote(quorum: &Quorum, arrival: &Arrival) -> Option<Value> {
    let output = arrival.ending.output.as_ref().filter(|_| arrival.ending.status().has_result())?;
    match &output.value()["vote"] {
        Value::String(text) => {
            let lower = text.trim().to_lowercase();
            let text = text.trim();
            let known = || quorum.proceed_on.iter().flatten().filter_map(Value::as_str);
            let spelled = known().find(|it| *it == text).or_else(|| known().find(|it| it.to_lowercase() == lower));
            (lower != ABSTAIN && (1..=MAX_VOTE_BYTES).contains(&text.len())).then(|| spelled.unwrap_or(text).into())
        }
        plain @ (Value::Bool(_) | Value::Number(_)) => Some(plain.clone()),
        _ => None,
    }
}

pub(super) fn mark(quorum: &Quorum, arrival: &Arrival) -> String {
    let mut voters_so_far = 0;
    let group = quorum.voters.iter().position(|group| {
        voters_so_far += group.count;
        arrival.branch < voters_so_far
    });
    let ballot = vote(quorum, arrival).map(|vote| ballot(quorum, &vote));
    format!("{}:{}", group.unwrap_or_default(), ballot.unwrap_or_default())
}

/// Votes that differ only in letter case are one, unless `proceed_on` tells them apart.
fn ballot(quorum: &Quorum, vote: &Value) -> String {
    if quorum.proceed_on.iter().flatten().any(|known| known == vote) {
        canonical(vote)
    } else {
        canonical(vote).to_lowercase()
    }
}

/// The ballots cast, and how many voters of each group are still out.
fn read<'a>(quorum: &Quorum, tally: &'a Tally) -> (Ballots<'a>, Vec<u32>) {
    let mut outstanding: Vec<u32> = quorum.voters.iter().map(|group| group.count).collect();
    let mut ballots = Ballots::new();
    for (mark, &voters) in tally {
        let Some((Ok(group), value)) = mark.split_once(':').map(|(group, value)| (group.parse::<usize>(), value))
        else {
            continue;
        };
        let Some(out) = outstanding.get_mut(group) else { continue };
        *out = out.saturating_sub(voters);
        if !value.is_empty() {
            ballots.entry(value).or_default().insert(group, voters);
        }
    }
    (ballots, outstanding)
}

fn weight(quorum: &Quorum, by_group: impl IntoIterator<Item = (usize, u32)>) -> u64 {
    by_group
        .into_iter()
        .map(|(group, voters)| (quorum.voters[group].weight * UNIT).round() as u64 * u64::from(voters))
        .sum()
}

fn score(quorum: &Quorum, ballots: &Ballots, value: &str) -> u64 {
    weight(quorum, ballots.get(value).into_iter().flatten().map(|(group, voters)| (*group, *voters)))
}

fn needed(quorum: &Quorum) -> u64 {
    match quorum.function {
        VotingFunction::Unanimous => weight(quorum, quorum.voters.iter().map(|group| group.count).enumerate()),
        _ => ((quorum.required * UNIT).round() as u64).max(1),
    }
}

fn proceeds(quorum: &Quorum, value: &str) -> bool {
    quorum.proceed_on.as_ref().is_none_or(|values| values.iter().any(|known| canonical(known) == value))
}

/// The value with the highest score, unless it is tied.
fn sole_leader<'a>(scores: impl IntoIterator<Item = (&'a str, u64)>) -> Option<&'a str> {
    let mut scores: Vec<_> = scores.into_iter().filter(|(_, score)| *score > 0).collect();
    scores.sort_by_key(|(_, score)| std::cmp::Reverse(*score));
    let (leader, best) = *scores.first()?;
    scores.get(1).is_none_or(|(_, second)| *second < best).then_some(leader)
}

fn count<'a>(quorum: &Quorum, ballots: &Ballots<'a>) -> Count<'a> {
    let scores = ballots.keys().map(|value| (*value, score(quorum, ballots, value)));
    let needed = needed(quorum);
    let qualified: Vec<_> = scores.clone().filter(|(_, score)| *score >= needed).collect();
    let winner = match quorum.conflict {
        ConflictResolution::Escalate if qualified.len() > 1 => return Count::Conflict,
        ConflictResolution::SiloEnforcement if qualified.len() > 1 => by_silo(quorum, ballots, &qualified),
        _ => sole_leader(qualified),
    };
    let leader =
        || sole_leader(scores).filter(|leader| quorum.on_failure == Fallback::Accept && proceeds(quorum, leader));
    match winner.filter(|winner| proceeds(quorum, winner)) {
        Some(winner) => Count::Reached(winner),
        None => leader().map_or(Count::Missed, Count::Plurality),
    }
}

/// Each silo has one vote, for the qualified value that leads among its members. A voter without a silo is one.
fn by_silo<'a>(quorum: &Quorum, ballots: &Ballots<'a>, qualified: &[(&'a str, u64)]) -> Option<&'a str> {
    let mut silo_votes: BTreeMap<&str, u64> = BTreeMap::new();
    let mut inside: BTreeMap<&str, BTreeMap<&str, u64>> = BTreeMap::new();
    for &(value, _) in qualified {
        for (&group, &voters) in &ballots[value] {
            match &quorum.voters[group].silo {
                Some(silo) => {
                    *inside.entry(silo).or_default().entry(value).or_default() += weight(quorum, [(group, voters)])
                }
                None => *silo_votes.entry(value).or_default() += u64::from(voters),
            }
        }
    }
    for choice in inside.into_values().filter_map(sole_leader) {
        *silo_votes.entry(choice).or_default() += 1;
    }
    sole_leader(silo_votes)
}

/// The outstanding votes can do most when they all go one way, so it is enough to try each way. The exception is a
/// conflict, which a split can bring about or tip.
pub(super) fn is_settled(quorum: &Quorum, tally: &Tally) -> bool {
    let (ballots, outstanding) = read(quorum, tally);
    let wanted: Vec<String> = quorum.proceed_on.iter().flatten().map(canonical).collect();
    let mut values: Vec<&str> =
        ballots.keys().copied().chain(wanted.iter().map(String::as_str)).chain(UNSEEN).collect();
    values.sort_unstable();
    values.dedup();
    let now = count(quorum, &ballots);

    let free = weight(quorum, outstanding.iter().copied().enumerate());
    let needed = needed(quorum);
    // Whether a finding is refuted or undecided must not depend on who answered first.
    let is_verifying = quorum.on_failure == Fallback::GoOn && now == Count::Missed;
    if is_verifying && free > 0 && !is_refuted(quorum, &ballots) {
        return false;
    }
    let mut shortfalls: Vec<u64> =
        values.iter().map(|value| needed.saturating_sub(score(quorum, &ballots, value))).collect();
    shortfalls.sort_unstable();
    let split_matters = match quorum.conflict {
        ConflictResolution::Majority => false,
        ConflictResolution::Escalate => now != Count::Conflict,
        ConflictResolution::SiloEnforcement => quorum.voters.iter().any(|it| it.silo.is_some() || it.weight != 1.0),
    };
    if split_matters && shortfalls[0] + shortfalls[1] <= free {
        return false;
    }
    values.iter().all(|value| {
        let mut landslide = ballots.clone();
        for (group, voters) in outstanding.iter().enumerate().filter(|(_, voters)| **voters > 0) {
            *landslide.entry(value).or_default().entry(group).or_default() += voters;
        }
        count(quorum, &landslide) == now
    })
}

/// Whether so many have voted against that all the others could not make the quorum.
fn is_refuted(quorum: &Quorum, ballots: &Ballots) -> bool {
    let everyone = weight(quorum, quorum.voters.iter().map(|group| group.count).enumerate());
    let unfavourable = ballots.keys().filter(|value| !proceeds(quorum, value));
    let against: u64 = unfavourable.map(|value| score(quorum, ballots, value)).sum();
    everyone.saturating_sub(against) < needed(quorum)
}

pub(super) fn rule(fork: &Fork, quorum: &Quorum, counted: &BTreeMap<u32, Arrival>, tally: &Tally) -> Resolution {
    let ballots = read(quorum, tally).0;
    let count = count(quorum, &ballots);
    let decision = match count {
        Count::Reached(value) | Count::Plurality(value) => Some(value),
        Count::Conflict | Count::Missed => None,
    };
    let in_favour =
        ballots.iter().filter(|(value, _)| decision.map_or_else(|| proceeds(quorum, value), |it| it == **value));
    let in_favour = in_favour.map(|(_, by_group)| by_group.values().sum::<u32>()).max().unwrap_or(0);
    let achieved = format!("{in_favour}-of-{}", fork.branches.len());

    let votes = fork
        .branches
        .iter()
        .zip(0..)
        .map(|(voter, branch)| (&voter.id, counted.get(&branch).and_then(|it| vote(quorum, it))));
    let spelled = |value| counted.values().filter_map(|it| vote(quorum, it)).find(|vote| ballot(quorum, vote) == value);
    let decision = decision.and_then(spelled);
    let mut output = json!({"decision": decision, "votes": votes.collect::<Value>()});

    let cast: u32 = ballots.values().flat_map(BTreeMap::values).sum();
    let silent = counted.len() as u32 - cast;
    let out = fork.branches.len() - counted.len();
    let missed = Error::fatal(
        Code::QuorumNotAchieved,
        format!(
            "no decision in `proceed_on` won: {in_favour} for, {} against, {silent} without a vote, {out} not waited for",
            cast - in_favour
        ),
    );
    let with_causes =
        |first| [first].into_iter().chain(counted.values().flat_map(|it| it.ending.errors.iter().cloned()));
    let mut notes = Notes { quorum_achieved: Some(achieved), ..Notes::default() };
    let ending = match count {
        Count::Reached(_) => Ending::of(Status::Success, []),
        Count::Plurality(_) => {
            notes.absorb(Notes::partial(with_causes(missed).collect()));
            Ending::of(Status::Success, [])
        }
        Count::Conflict => {
            Ending::of(Status::Escalated, [Error::fatal(Code::VoteConflict, "more than one decision has a quorum")])
        }
        Count::Missed if quorum.on_failure == Fallback::GoOn => {
            let failed = counted.values().filter(|arrival| !arrival.ending.status().has_result()).count();
            if failed > 0 && (in_favour as usize + out + failed) as f64 >= quorum.required {
                output["is_undecided"] = true.into();
                notes.absorb(Notes::partial(with_causes(missed).collect()));
            }
            Ending::of(Status::Success, [])
        }
        Count::Missed if quorum.on_failure == Fallback::Escalate => Ending::of(Status::Escalated, with_causes(missed)),
        Count::Missed => Ending::of(Status::Failure, with_causes(missed)),
    };
    let kept =
        counted.values().filter(|arrival| arrival.ending.status().has_result()).map(|arrival| arrival.branch).collect();
    Resolution { ending: Ending { output: Some(Data::new(output)), ..ending }, notes, kept }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use quorate_plan::VoterGroup;

    use super::*;

    const VOTES: [&str; 4] = ["", "\"a\"", "\"b\"", "\"c\""];

    #[test]
    fn a_failed_verifier_and_one_rejection_wait_for_the_third() {
        let quorum = Quorum {
            voters: vec![VoterGroup { count: 3, weight: 1.0, silo: None }],
            required: 2.0,
            function: Default::default(),
            conflict: Default::default(),
            on_failure: Fallback::GoOn,
            proceed_on: Some(vec!["approve".into()]),
        };
        let tally = |failed, rejected| Tally::from([("0:".to_owned(), failed), ("0:\"reject\"".to_owned(), rejected)]);
        assert_eq!([tally(1, 1), tally(1, 2), tally(0, 2)].map(|it| is_settled(&quorum, &it)), [false, true, true]);
    }

    fn quorums() -> impl Strategy<Value = Quorum> {
        let voter = (1..4u8, prop::option::of(0..2u8));
        (prop::collection::vec(voter, 2..7), 1..6u8, 0..3usize, 0..3usize, 0..2usize, 0..3usize).prop_map(
            |(voters, required, function, conflict, on_failure, proceed_on)| Quorum {
                voters: voters
                    .into_iter()
                    .map(|(weight, silo)| VoterGroup {
                        count: 1,
                        weight: if function == 1 { weight.into() } else { 1.0 },
                        silo: silo.filter(|_| conflict == 1 && required % 2 == 0).map(|silo| silo.to_string()),
                    })
                    .collect(),
                required: required.into(),
                function: [VotingFunction::Majority, VotingFunction::Weighted, VotingFunction::Unanimous][function],
                conflict: [
                    ConflictResolution::Majority,
                    ConflictResolution::SiloEnforcement,
                    ConflictResolution::Escalate,
                ][conflict],
                on_failure: [Fallback::Abort, Fallback::Accept][on_failure],
                proceed_on: [None, Some(vec![json!("a")]), Some(vec![json!("a"), json!("b")])][proceed_on].clone(),
            },
        )
    }

    fn tally(votes: &[usize]) -> Tally {
        votes.iter().enumerate().map(|(voter, vote)| (format!("{voter}:{}", VOTES[*vote]), 1)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

        /// Checked against every way in which the outstanding votes could fall.
        #[test]
        fn a_vote_is_settled_only_when_nothing_can_change_it(
            quorum in quorums(),
            votes in prop::collection::vec(0..VOTES.len(), 6),
            outstanding in 1..4usize,
        ) {
            let outstanding = outstanding.min(quorum.voters.len());
            let cast = &votes[..quorum.voters.len() - outstanding];
            let outcome = |votes: &[usize]| format!("{:?}", count(&quorum, &read(&quorum, &tally(votes)).0));
            let is_fixed = (0..VOTES.len().pow(outstanding as u32)).all(|way| {
                let rest = (0..outstanding).map(|voter| way / VOTES.len().pow(voter as u32) % VOTES.len());
                outcome(&cast.iter().copied().chain(rest).collect::<Vec<_>>()) == outcome(cast)
            });
            let settled = is_settled(&quorum, &tally(cast));
            prop_assert!(is_fixed || !settled, "decided too early");
            if quorum.conflict == ConflictResolution::Majority {
                prop_assert!(settled || !is_fixed, "waited for no reason");
            }
        }
    }
}
