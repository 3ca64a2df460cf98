//! Which of the worker's variables a tool may have.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Mutex, OnceLock};

use quorate_wire::Error;
use reqwest::Url;

use super::not_configured;
use super::redact::Redactor;

const OWN_PREFIX: &str = "QUORATE_";
/// In place of a host, it stands for commands, functions and the MCP servers that the worker starts.
const PROGRAMS: &str = "programs";
/// In place of a host, it says that the variable only checks the signatures of jobs' replies.
const CALLBACKS: &str = "callbacks";
/// What an interpreter needs to find its files and its locale. Functions get these, and `LC_*`, without their being listed.
const RUNTIME_VARIABLES: &str = "PATH HOME USER LOGNAME LANG LANGUAGE TZ TMPDIR LD_LIBRARY_PATH PYTHONPATH PYTHONHOME \
    VIRTUAL_ENV NODE_PATH SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS";
/// How the words in the names of secrets end, as in `API_KEY` and `PGPASSWORD`.
const SECRET_WORDS: &str = "KEY TOKEN SECRET PASSWORD PASSWD PASS PASSPHRASE CREDENTIAL CREDENTIALS";
/// Below this, the value of a variable such as `SORT_KEY` is more likely an ordinary word.
const SHORTEST_UNLISTED_SECRET_BYTES: usize = 8;

/// Who is to get a secret.
#[derive(Clone, Copy)]
pub(super) enum Recipient<'a> {
    Url(&'a Url),
    Program,
}

/// Where the setting `secrets` lets one go.
#[derive(Clone, Debug, PartialEq)]
enum Destination {
    Anywhere,
    Programs,
    /// It stays in the gateway.
    Callbacks,
    Host {
        name: String,
        port: Option<u16>,
    },
}

impl Destination {
    fn parse(text: &str) -> Option<Self> {
        match text {
            PROGRAMS => return Some(Self::Programs),
            CALLBACKS => return Some(Self::Callbacks),
            _ => {}
        }
        if text.contains(['/', '\\', '?', '#', '@', '*']) {
            return None;
        }
        let url = Url::parse(&format!("http://{text}")).ok()?;
        let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let port = url.port_or_known_default().filter(|_| has_port);
        Some(Self::Host { name: url.host_str()?.to_owned(), port })
    }

    fn covers(&self, recipient: Recipient) -> bool {
        match (self, recipient) {
            (Self::Anywhere, _) | (Self::Programs, Recipient::Program) => true,
            (Self::Host { name, port }, Recipient::Url(url)) => {
                url.host_str() == Some(name) && (port.is_none() || *port == url.port_or_known_default())
            }
            _ => false,
        }
    }
}

/// By default, tools get no variable.
#[derive(Clone, Default)]
pub struct SecretPolicy {
    listed: BTreeMap<String, Vec<Destination>>,
    /// For a run of a contract that its own user chose. A variable that is listed still goes only where it is bound to.
    pub gives_unlisted: bool,
    /// The variables that hold the keys of models and webhooks. No tool is given them, or any of Quorate's own.
    pub withheld: BTreeSet<String>,
}

impl SecretPolicy {
    /// Takes an entry of the setting `secrets`. The error quotes only a name, since the rest may be a value by mistake.
    pub fn list(&mut self, entry: &str) -> Result<(), String> {
        let (name, bound_to) = match entry.trim().split_once('@') {
            Some((name, bound_to)) => (name, Some(bound_to)),
            None => (entry.trim(), None),
        };
        if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
            return Err(format!(
                "an entry is the name of a variable: NAME, NAME@HOST, NAME@{PROGRAMS} or NAME@{CALLBACKS}"
            ));
        }
        if name.starts_with(OWN_PREFIX) {
            return Err(format!("{name} is Quorate's own, and is given to no tool"));
        }
        let destination = match bound_to {
            Some(text) => Destination::parse(text).ok_or_else(|| {
                format!("after `{name}@`, write one host, such as api.example.com or api.example.com:8443")
            })?,
            None => Destination::Anywhere,
        };
        let destinations = self.listed.entry(name.to_owned()).or_default();
        destinations.push(destination);
        if destinations.contains(&Destination::Anywhere) && destinations.iter().any(|it| *it != Destination::Anywhere) {
            return Err(format!("{name} is listed both with `@` and without, which would let it go anywhere"));
        }
        Ok(())
    }

    pub fn listed(&self) -> impl Iterator<Item = &String> {
        self.listed.keys()
    }

    fn check(&self, name: &str, recipient: Recipient) -> Result<(), String> {
        if name.starts_with(OWN_PREFIX) || self.withheld.contains(name) {
            return Err(format!("{name} is Quorate's own, and is given to no tool"));
        }
        let is_allowed = match self.listed.get(name) {
            Some(destinations) => destinations.iter().any(|destination| destination.covers(recipient)),
            None => self.gives_unlisted,
        };
        if is_allowed {
            return Ok(());
        }
        let wanted = match recipient {
            Recipient::Url(url) => url.authority().rsplit('@').next().unwrap_or_default(),
            Recipient::Program => PROGRAMS,
        };
        Err(format!("the worker's setting `secrets` (QUORATE_SECRETS) does not list {name}@{wanted}"))
    }

    /// Functions get variables that nobody has called secret. To redact them all would spoil any reply with a path in it.
    fn is_secret(&self, name: &str, value: &str) -> bool {
        if self.listed.contains_key(name) || self.withheld.contains(name) {
            return true;
        }
        let is_telling = |word: &str| SECRET_WORDS.split(' ').any(|ending| word.ends_with(ending));
        let has_telling_name = name.to_uppercase().split('_').any(is_telling);
        let holds_password = Url::parse(value).is_ok_and(|url| url.password().is_some());
        holds_password || (has_telling_name && value.len() >= SHORTEST_UNLISTED_SECRET_BYTES)
    }
}

fn is_for_the_runtime(name: &str) -> bool {
    name.starts_with("LC_") || RUNTIME_VARIABLES.split(' ').any(|known| known == name)
}

/// The secrets of a call by their names, and what takes them out of its reply.
pub(super) struct Granted {
    pub values: BTreeMap<String, String>,
    pub redactor: Arc<Redactor>,
}

/// The worker's variables, behind its policy.
pub(super) struct Environment {
    policy: SecretPolicy,
    variables: BTreeMap<OsString, OsString>,
    /// By the names of their secrets. Making one costs more than many a call.
    redactors: Mutex<HashMap<Vec<String>, Arc<Redactor>>>,
    redactor_of_process: OnceLock<Arc<Redactor>>,
}

impl Environment {
    pub fn new(policy: SecretPolicy, variables: BTreeMap<OsString, OsString>) -> Self {
        Self { policy, variables, redactors: Mutex::default(), redactor_of_process: OnceLock::new() }
    }

    pub fn grant<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
        recipient: Recipient,
    ) -> Result<Granted, Error> {
        let mut values = BTreeMap::new();
        for name in names {
            self.policy.check(name, recipient).map_err(not_configured)?;
            let value = self.variables.get(OsStr::new(name)).and_then(|value| value.to_str());
            let value = value.ok_or_else(|| not_configured(format!("the variable {name} is not set")))?;
            values.insert(name.clone(), value.to_owned());
        }
        let mut redactors = self.redactors.lock().expect("nothing panics while it holds the lock");
        let known = redactors.entry(values.keys().cloned().collect());
        let redactor = known.or_insert_with(|| Redactor::new(values.values().map(String::as_str)).into()).clone();
        Ok(Granted { values, redactor })
    }

    /// All that a process of functions gets. The worker's variables go before the project's own.
    pub fn for_functions(&self, own: &BTreeMap<String, String>) -> (BTreeMap<OsString, OsString>, Arc<Redactor>) {
        let mut given: BTreeMap<OsString, OsString> =
            own.iter().map(|(name, value)| (name.into(), value.into())).collect();
        for (name, value) in &self.variables {
            let Some(text) = name.to_str() else { continue };
            if is_for_the_runtime(text) || self.policy.check(text, Recipient::Program).is_ok() {
                given.insert(name.clone(), value.clone());
            }
        }
        let redactor = self.redactor_of(&given);
        (given, redactor)
    }

    /// For a function in the worker's own program, from which no variable can be kept.
    pub fn redactor_of_process(&self) -> Arc<Redactor> {
        self.redactor_of_process.get_or_init(|| self.redactor_of(&self.variables)).clone()
    }

    fn redactor_of(&self, variables: &BTreeMap<OsString, OsString>) -> Arc<Redactor> {
        let texts = variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let secrets = texts.filter(|(name, value)| self.policy.is_secret(name, value));
        Arc::new(Redactor::new(secrets.map(|(_, value)| value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(setting: &str) -> Result<SecretPolicy, String> {
        let mut policy = SecretPolicy::default();
        setting.split(',').try_for_each(|entry| policy.list(entry))?;
        Ok(policy)
    }

    #[test]
    fn a_secret_goes_only_where_it_is_bound_to() {
        let policy =
            policy("FREE, PAY@Pay.example.com,PAY@[::1]:80,TLS@pay.example.com:443,DB@programs,JOB@callbacks").unwrap();
        for (url, wanted) in [
            (Some("https://pay.example.com/a"), vec!["FREE", "PAY", "TLS"]),
            (Some("http://PAY.example.com/a"), vec!["FREE", "PAY"]),
            (Some("http://[::1]/"), vec!["FREE", "PAY"]),
            (Some("http://[::1]:81/"), vec!["FREE"]),
            (Some("https://pay.example.com.example.org/"), vec!["FREE"]),
            (Some("https://pay.example.com@example.org/"), vec!["FREE"]),
            (Some("https://a.pay.example.com/"), vec!["FREE"]),
            (Some("http://programs/"), vec!["FREE"]),
            (Some("http://callbacks/"), vec!["FREE"]),
            (None, vec!["FREE", "DB"]),
        ] {
            let url = url.map(|url| Url::parse(url).unwrap());
            let recipient = url.as_ref().map_or(Recipient::Program, Recipient::Url);
            let mut given = vec!["FREE", "PAY", "TLS", "DB", "JOB", "UNLISTED"];
            given.retain(|name| policy.check(name, recipient).is_ok());
            assert_eq!(given, wanted, "{url:?}");
        }
    }

    #[test]
    fn a_malformed_entry_is_refused_without_quoting_a_value() {
        for setting in ["", "A=hunter2", "A@", "A@https://hunter2/", "A@*.com", "A@a:b", "A,A@a.com", "QUORATE_LOG"] {
            assert!(policy(setting).is_err_and(|fault| !fault.contains("hunter2")), "{setting}");
        }
    }
}
