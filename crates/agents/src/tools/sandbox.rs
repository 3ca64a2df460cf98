//! Code from a contract, run under bubblewrap. It sees the system's programs and an empty folder, and nothing else.

use quorate_plan::{Code, Language};
use quorate_wire::Error;
use serde_json::Value;

use super::command::{exchange, start};
use super::{Secrets, Sent, Tools, not_configured};

const MAX_PROCESSES: u32 = 64;
const WALLS: &str = "bwrap --unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session \
    --uid 65534 --gid 65534 --clearenv --setenv PATH /usr/local/bin:/usr/bin:/bin --setenv HOME /tmp --setenv LANG C.UTF-8 \
    --ro-bind /usr /usr --ro-bind-try /bin /bin --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 \
    --ro-bind-try /etc/alternatives /etc/alternatives --ro-bind-try /etc/ld.so.cache /etc/ld.so.cache \
    --dev /dev --remount-ro /dev";

fn command_line(Code { language, source, memory_mb }: &Code) -> Vec<String> {
    let interpreter = match language {
        Language::Python => "python3 -I -c",
        Language::Shell => "sh -c",
    };
    // The folder is in memory, so it has the same limit.
    let bytes = u64::from(*memory_mb) << 20;
    let words = format!(
        "{WALLS} --size {bytes} --tmpfs /tmp --chdir /tmp --remount-ro / \
         -- prlimit --as={bytes} --nproc={MAX_PROCESSES} --core=0 -- {interpreter}"
    );
    words.split_whitespace().chain([source.as_str()]).map(str::to_owned).collect()
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::fatal(
        "SANDBOX_UNAVAILABLE",
        format!("code needs bubblewrap 0.8 or later, and user namespaces; bwrap {cause}"),
    )
}

impl Tools {
    pub(super) async fn run_code(&self, code: &Code, arguments: &Value) -> Result<Sent, Error> {
        if !self.settings.allows_code {
            return Err(not_configured("this worker runs no code; set `allow_code = true` in quorate.toml"));
        }
        // A program that does nothing tells a broken sandbox from broken code.
        let nothing = Code { language: Language::Shell, source: String::new(), memory_mb: 64 };
        let probe = async || match self.confine(&nothing, &Value::Null, unavailable).await? {
            Sent::Done(_) => Ok(()),
            Sent::Refused { error, .. } | Sent::Unknown(error) => Err(error),
        };
        self.has_sandbox.get_or_try_init(&probe).await?;
        self.confine(code, arguments, |how| Error::fatal("CODE_FAILED", format!("the code {how}"))).await
    }

    async fn confine(&self, code: &Code, arguments: &Value, failed: fn(String) -> Error) -> Result<Sent, Error> {
        let secrets = &mut Secrets::default();
        let child = start(self.child(&command_line(code), &[], secrets)?);
        let child = child.map_err(|error| unavailable(format_args!("cannot be started: {error}")))?;
        Ok(exchange(child, arguments, secrets, |_, how| failed(how).into()).await)
    }
}
