//! What a run should come to, given the results that its steps committed. It is written from the manual, and shares
//! nothing with the engine. A race has several right answers, so it gives all that are possible.

use std::collections::BTreeMap;

use quorate_runtime::History;
use quorate_wire::{Body, Ending, Key, Status};
use serde_json::{Value, json};

use super::contracts::{Part, ROUNDS, Task, Vertex};

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub previous: Value,
    pub is_partial: bool,
    outputs: BTreeMap<String, Value>,
}

pub type End = Result<State, Status>;

#[derive(Clone)]
struct Reference<'a> {
    history: &'a History,
    /// The rounds of the loops around this place, as in `@2@1`.
    rounds: String,
    /// A task around this place has a deadline.
    is_timed: bool,
}

pub fn possible_ends(root: &Part, history: &History) -> Vec<End> {
    let start =
        State { previous: history.admission.input.value().clone(), is_partial: false, outputs: BTreeMap::new() };
    Reference { history, rounds: String::new(), is_timed: false }.part(root, "", start)
}

/// Which votes were counted depends on their order. The decision does not.
pub fn without_votes(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().filter(|(key, _)| *key != "votes").map(|(key, it)| (key, without_votes(it))).collect()
        }
        Value::Array(items) => items.iter().map(without_votes).collect(),
        plain => plain.clone(),
    }
}

fn then(ends: Vec<End>, next: impl Fn(State) -> Vec<End>) -> Vec<End> {
    let mut all = Vec::new();
    for end in ends.into_iter().flat_map(|end| end.map_or_else(|status| vec![Err(status)], &next)) {
        if !all.contains(&end) {
            all.push(end);
        }
    }
    all
}

fn is_failure(end: &End) -> bool {
    matches!(end, Err(Status::Failure | Status::Timeout))
}

impl State {
    fn with(self, previous: Value) -> Self {
        Self { previous, ..self }
    }

    fn field(&self, id: &str, field: &str) -> &Value {
        self.outputs.get(id).map_or(&Value::Null, |output| &output[field])
    }
}

impl Reference<'_> {
    fn committed(&self, id: &str) -> Option<&Ending> {
        let instance = format!("{id}{}", self.rounds);
        self.history.records.iter().find_map(|record| match record {
            (Key::Verdict { step, .. }, Body::Verdict(it))
                if step.to_string() == instance && it.retry_at_ms.is_none() =>
            {
                Some(&it.ending)
            }
            _ => None,
        })
    }

    fn has_late_barrier(&self) -> bool {
        let is_late = |body: &Body| matches!(body, Body::Decision(it) if it.ending.status() == Status::Timeout);
        self.history.records.iter().any(|(_, body)| is_late(body))
    }

    /// The value that a person gave with their approval.
    fn given_at(&self, id: &str) -> Option<Value> {
        let instance = format!("{id}{}", self.rounds);
        self.history.records.iter().find_map(|record| match record {
            (Key::Part(_, step, _), Body::Response(it)) if step.to_string() == instance => {
                it.data.as_ref().map(|data| without_votes(data.value()))
            }
            _ => None,
        })
    }

    /// A way on which a step has no result is not the way that the run took.
    fn step(&self, id: &str, mut state: State) -> Vec<End> {
        let Some(ending) = self.committed(id) else { return vec![] };
        if !ending.status().has_result() {
            return vec![Err(ending.status())];
        }
        let output = without_votes(ending.output.as_ref().unwrap().value());
        state.outputs.insert(id.to_owned(), output.clone());
        state.is_partial |= ending.status() == Status::Partial;
        vec![Ok(state.with(output))]
    }

    /// For a step that passes on what it was handed.
    fn passing(&self, id: &str, state: State) -> Vec<End> {
        let mut ends = self.step(id, state.clone());
        ends.retain(|end| end.iter().all(|after| after.previous == state.previous));
        ends
    }

    fn task(&self, task: &Task, mut state: State) -> Vec<End> {
        if task.when.as_ref().is_some_and(|agent| state.field(agent, "done") != true) {
            agents_in(task).iter().for_each(|agent| drop(state.outputs.remove(agent)));
            return vec![Ok(state)];
        }
        if let Part::Echo(earlier) = &task.part {
            state.previous =
                json!({"seen": state.previous, "earlier": earlier.as_ref().and_then(|it| state.outputs.get(it))});
        }
        let let_in = if task.is_gated { self.passing(&format!("gate-{}", task.id), state) } else { vec![Ok(state)] };
        then(let_in, |state| {
            // A pattern's deadline may end a barrier, which is no step. It may end one within the pattern first.
            let is_step = matches!(task.part, Part::Agent | Part::Echo(_) | Part::Write(_) | Part::Question);
            let is_late = !is_step && (task.is_timed || (self.is_timed && self.has_late_barrier()));
            let inside = Self { is_timed: self.is_timed || task.is_timed, ..self.clone() };
            inside
                .part(&task.part, &task.id, state)
                .into_iter()
                .chain(is_late.then_some(Err(Status::Timeout)))
                .collect()
        })
    }

    fn sequence(&self, tasks: &[Task], state: State) -> Vec<End> {
        tasks.iter().fold(vec![Ok(state)], |ends, task| then(ends, |state| self.task(task, state)))
    }

    fn part(&self, part: &Part, id: &str, state: State) -> Vec<End> {
        let branches = |tasks: &[Task]| {
            let branch = |task: &Task| Branch {
                id: task.id.clone(),
                agents: agents_in(task),
                ends: self.task(task, state.clone()),
            };
            tasks.iter().map(branch).collect::<Vec<_>>()
        };
        match part {
            Part::Agent | Part::Question => self.step(id, state),
            Part::Echo(_) => self.passing(id, state),
            Part::Write(_) => {
                // After a partial result it is refused. If it is then held, a person may give its output.
                let may_succeed = !state.is_partial || self.given_at(id).is_some();
                self.step(id, state).into_iter().filter(|it| it.is_err() || may_succeed).collect()
            }
            Part::Sequence(tasks) => self.sequence(tasks, state),
            Part::Parallel { tasks, wait_for: "all" } => join(&branches(tasks), false, &state),
            Part::Parallel { tasks, wait_for } => race(&branches(tasks), *wait_for == "first-success", &state),
            Part::FanOut { tasks, aborts, aggregator } => {
                then(join(&branches(tasks), *aborts, &state), |state| self.step(aggregator, state))
            }
            Part::Conditional { judge, tasks } => {
                then(self.step(judge, state.clone()), |judged| match judged.previous["decision"].clone().as_str() {
                    Some("c") => vec![Err(Status::Blocked)],
                    decision => {
                        self.task(&tasks[usize::from(decision != Some("a"))], judged.with(state.previous.clone()))
                    }
                })
            }
            Part::Iterative { body, on_limit } => {
                self.repeat(1, on_limit, state, &|round, state| round.sequence(body, state), &|it| {
                    it.previous["done"] == true
                })
            }
            Part::Reflect { producer, critic, on_limit } => {
                let round = |round: &Self, state| {
                    then(round.step(producer, state), |made| {
                        then(round.step(critic, made.clone()), |judged| vec![Ok(judged.with(made.previous.clone()))])
                    })
                };
                self.repeat(1, on_limit, state, &round, &|it| it.field(critic, "score").as_f64() >= Some(50.0))
            }
            Part::Consensus { voters, on_failure } => {
                let voters = branches(voters);
                let approves = |it: &&Branch| it.ends.iter().flatten().any(|it| it.previous["vote"] == "approve");
                let is_reached = voters.iter().filter(approves).count() > voters.len() / 2;
                // Any voter may have come too late to be counted, and is then null.
                let counted = voters.iter().fold(vec![Ok(state.clone())], |ends, voter| {
                    then(ends, |state| {
                        let ends = voter.ends.iter().cloned().chain([Err(Status::Cancelled)]);
                        ends.map(|end| Ok(voter.merge(state.clone(), &end))).collect()
                    })
                });
                then(counted, |state| match is_reached {
                    true => vec![Ok(state.with(json!({"decision": "approve"})))],
                    // A reviewer who lets it go on has chosen the one decision that does.
                    false => self.fall_back(on_failure, state.with(json!({"decision": "approve"}))),
                })
            }
            Part::Map { items: 0, .. } => vec![Ok(state.with(json!([])))],
            Part::Map { items, body, aborts } => {
                let item = |number: u32| {
                    let inside = Self { rounds: format!("{}@{number}", self.rounds), ..self.clone() };
                    Branch {
                        id: number.to_string(),
                        agents: vec![],
                        ends: inside.sequence(body, state.clone().with(number.into())),
                    }
                };
                then(join(&(1..=*items).map(item).collect::<Vec<_>>(), *aborts, &state), |state| {
                    let list = state.previous.as_object().unwrap().values().cloned().collect();
                    vec![Ok(state.with(list))]
                })
            }
            Part::Graph(vertices) => self.graph(vertices, state),
            Part::Children(ids) => {
                let call = |id: &String| Branch { id: id.clone(), agents: vec![], ends: self.step(id, state.clone()) };
                join(&ids.iter().map(call).collect::<Vec<_>>(), true, &state)
            }
        }
    }

    /// A way holds an end for each step, or `None` if it was skipped. Any step may have been cut short.
    fn graph(&self, vertices: &[Vertex], before: State) -> Vec<End> {
        let mut ways: Vec<Vec<Option<End>>> = vec![vec![]];
        for vertex in vertices {
            let extend = |way: Vec<Option<End>>| {
                let run = |start: Option<End>| match start {
                    Some(Ok(state)) if vertex.task.when.iter().any(|agent| state.field(agent, "done") != true) => {
                        vec![None]
                    }
                    Some(Ok(state)) => self.task(&vertex.task, state).into_iter().map(Some).collect(),
                    other => vec![other],
                };
                let mut ends: Vec<_> = starts(vertex, vertices, &way, &before).into_iter().flat_map(run).collect();
                ends.push(Some(Err(Status::Cancelled)));
                ends.dedup();
                ends.into_iter().map(move |end| [&way[..], &[end]].concat())
            };
            ways = ways.into_iter().flat_map(extend).collect();
        }
        let is_sink = |place: &usize| vertices.iter().all(|vertex| !vertex.after.contains(place));
        let sinks: Vec<usize> = (0..vertices.len()).filter(is_sink).collect();
        let ends_of = |way: Vec<Option<End>>| {
            let stops = |(place, end): (usize, &Option<End>)| match end {
                Some(Err(status)) if is_sink(&place) || matches!(status, Status::Blocked | Status::Escalated) => {
                    Some(Err(*status))
                }
                _ => None,
            };
            let stopped: Vec<End> = way.iter().enumerate().filter_map(stops).collect();
            let state = vertices.iter().zip(&way).fold(before.clone(), |state, (vertex, end)| {
                let branch = Branch { id: String::new(), agents: agents_in(&vertex.task), ends: vec![] };
                branch.merge(state, end.as_ref().unwrap_or(&Err(Status::Cancelled)))
            });
            let result = if let [only] = sinks[..] { output(&way[only]) } else { outputs(&sinks, vertices, &way) };
            // A join that got over a failure makes the run partial, even if its step is then skipped or cut short.
            let got_over = |it: &Vertex| {
                it.join == "available" && it.after.iter().any(|place| way[*place].as_ref().is_some_and(is_failure))
            };
            // So does a pattern that got over one, and then came to no result.
            let is_cut_short = |(it, end): (&Vertex, &Option<End>)| {
                matches!(end, Some(Err(_)))
                    && agents_in(&it.task)
                        .iter()
                        .any(|id| self.committed(id).is_some_and(|it| is_failure(&Err(it.status()))))
                    && !matches!(it.task.part, Part::Agent)
            };
            let may_be_marked = vertices.iter().any(got_over) || vertices.iter().zip(&way).any(is_cut_short);
            let marks = [state.is_partial, state.is_partial || may_be_marked];
            let ends = marks.map(|is_partial| Ok(State { is_partial, ..state.clone().with(result.clone()) }));
            if stopped.is_empty() { ends.into() } else { stopped }
        };
        then(ways.into_iter().flat_map(ends_of).collect(), |state| vec![Ok(state)])
    }

    fn repeat(
        &self,
        round: u32,
        on_limit: &str,
        state: State,
        body: &dyn Fn(&Self, State) -> Vec<End>,
        is_done: &dyn Fn(&State) -> bool,
    ) -> Vec<End> {
        let inside = Self { rounds: format!("{}@{round}", self.rounds), ..self.clone() };
        then(body(&inside, state), |state| match round {
            _ if is_done(&state) => vec![Ok(state)],
            ROUNDS => self.fall_back(on_limit, state),
            _ => self.repeat(round + 1, on_limit, state, body, is_done),
        })
    }

    fn fall_back(&self, choice: &str, state: State) -> Vec<End> {
        match choice {
            "abort" => vec![Err(Status::Failure)],
            "escalate" => {
                let given = self.given_at("review");
                self.passing("review", State { previous: given.unwrap_or(state.previous), ..state })
            }
            _ => vec![Ok(State { is_partial: true, ..state })],
        }
    }
}

fn output(end: &Option<End>) -> Value {
    end.iter().flatten().next().map(|state| state.previous.clone()).unwrap_or_default()
}

fn outputs(places: &[usize], vertices: &[Vertex], way: &[Option<End>]) -> Value {
    places.iter().map(|place| (&vertices[*place].task.id, output(&way[*place]))).collect()
}

/// What a step of a graph may start with, or how it ends without starting.
fn starts(vertex: &Vertex, vertices: &[Vertex], way: &[Option<End>], before: &State) -> Vec<Option<End>> {
    let ends: Vec<End> = vertex.after.iter().filter_map(|place| way[*place].clone()).collect();
    let (results, failed): (Vec<&State>, Vec<&End>) =
        (ends.iter().flatten().collect(), ends.iter().filter(|it| is_failure(it)).collect());
    let start = |previous: Value, is_partial: bool| Some(Ok(State { is_partial, ..before.clone().with(previous) }));
    let is_stopped = results.len() + failed.len() < ends.len();
    match vertex.join {
        _ if vertex.after.is_empty() => vec![Some(Ok(before.clone()))],
        "any" if !results.is_empty() => results.iter().map(|it| start(it.previous.clone(), it.is_partial)).collect(),
        "all" if !failed.is_empty() => failed.into_iter().cloned().map(Some).collect(),
        _ if is_stopped => vec![],
        _ if results.is_empty() && !failed.is_empty() => vec![all_failed(&ends)],
        _ if results.is_empty() || (vertex.join == "all" && results.len() < vertex.after.len()) => vec![None],
        _ => {
            let previous =
                if let [only] = vertex.after[..] { output(&way[only]) } else { outputs(&vertex.after, vertices, way) };
            vec![start(previous, !failed.is_empty() || results.iter().any(|it| it.is_partial))]
        }
    }
}

struct Branch {
    id: String,
    agents: Vec<String>,
    ends: Vec<End>,
}

fn agents_in(task: &Task) -> Vec<String> {
    match &task.part {
        Part::Agent => vec![task.id.clone()],
        Part::Sequence(tasks)
        | Part::Parallel { tasks, .. }
        | Part::FanOut { tasks, .. }
        | Part::Conditional { tasks, .. }
        | Part::Iterative { body: tasks, .. }
        | Part::Consensus { voters: tasks, .. } => tasks.iter().flat_map(agents_in).collect(),
        Part::Graph(vertices) => vertices.iter().flat_map(|vertex| agents_in(&vertex.task)).collect(),
        _ => vec![],
    }
}

impl Branch {
    /// The agents of a branch without a result are null.
    fn merge(&self, mut state: State, end: &End) -> State {
        for agent in &self.agents {
            match end.as_ref().ok().and_then(|it| it.outputs.get(agent)) {
                Some(output) => state.outputs.insert(agent.clone(), output.clone()),
                None => state.outputs.remove(agent),
            };
        }
        State { is_partial: state.is_partial || end.as_ref().is_ok_and(|it| it.is_partial), ..state }
    }
}

/// Every way of taking one end of each branch.
fn combinations(branches: &[Branch]) -> Vec<Vec<End>> {
    branches.iter().fold(vec![vec![]], |ways, branch| {
        ways.iter()
            .flat_map(|way| branch.ends.iter().map(|end| [&way[..], std::slice::from_ref(end)].concat()))
            .collect()
    })
}

fn all_failed(way: &[End]) -> Option<End> {
    let status = if way.iter().all(|end| *end == Err(Status::Timeout)) { Status::Timeout } else { Status::Failure };
    way.iter().all(is_failure).then_some(Err(status))
}

fn join(branches: &[Branch], aborts: bool, before: &State) -> Vec<End> {
    let stops = |end: &End| end.is_err() && (aborts || !is_failure(end));
    let whole = combinations(branches).into_iter().filter(|way| !way.iter().any(stops)).map(|way| {
        all_failed(&way).unwrap_or_else(|| {
            let state = branches.iter().zip(&way).fold(before.clone(), |state, (branch, end)| branch.merge(state, end));
            let outputs =
                branches.iter().zip(&way).map(|(branch, end)| (&branch.id, end.clone().ok().map(|it| it.previous)));
            Ok(State { is_partial: state.is_partial || way.iter().any(is_failure), ..state.with(outputs.collect()) })
        })
    });
    whole.chain(branches.iter().flat_map(|it| it.ends.clone()).filter(stops)).collect()
}

fn race(branches: &[Branch], needs_success: bool, before: &State) -> Vec<End> {
    let cleared = branches.iter().fold(before.clone(), |state, branch| branch.merge(state, &Err(Status::Cancelled)));
    let won = branches.iter().flat_map(|branch| {
        let wins = branch.ends.iter().filter(|end| !needs_success || !is_failure(end));
        wins.map(|end| end.clone().map(|it| branch.merge(cleared.clone(), end).with(it.previous)))
    });
    won.chain(combinations(branches).iter().filter_map(|way| all_failed(way))).collect()
}
