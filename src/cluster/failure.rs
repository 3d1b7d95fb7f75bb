use crate::workload::printable;
use kube::client::AuthError;
use std::error::Error;

/// Why a request did not succeed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The object is not as the request assumed.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NoNamespace(String),
    /// The credential, the server's certificate or the rights are wrong.
    #[error("{0}")]
    Denied(String),
    /// It was not carried out, and would not be if it were sent again.
    #[error("{0}")]
    Refused(String),
    /// It was not carried out, because the server is busy.
    #[error("{0}")]
    Throttled(String),
    /// It may have been carried out, or may yet be.
    #[error("{0}")]
    Unanswered(String),
}

impl Failure {
    pub fn silence() -> Self {
        Self::Unanswered("the API server does not answer".into())
    }

    pub fn undecodable() -> Self {
        Self::Unanswered("the reply could not be decoded".into())
    }

    /// Says what it happened to.
    pub fn about(mut self, subject: &str) -> Self {
        let (Self::Conflict(text)
        | Self::NotFound(text)
        | Self::NoNamespace(text)
        | Self::Denied(text)
        | Self::Refused(text)
        | Self::Throttled(text)
        | Self::Unanswered(text)) = &mut self;
        *text = format!("{subject}: {text}");
        self
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::NoNamespace(_) | Self::Denied(_) | Self::Refused(_))
    }

    /// The API server, etcd and the client between them each have their own words for it.
    pub fn is_too_large(&self) -> bool {
        let words = ["entity too large", "request is too large", "message larger than max"];
        words.iter().any(|words| self.to_string().contains(words))
    }

    /// Turns "not found" into nothing.
    pub fn optional<T>(result: Result<T, Self>) -> Result<Option<T>, Self> {
        match result {
            Err(Self::NotFound(_) | Self::NoNamespace(_)) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        // A login that is renewed fails deep inside a request's error.
        if let Some(login) = causes(&error).find_map(|cause| cause.downcast_ref::<AuthError>()) {
            return Self::Denied(format!("logging in failed: {}", discreetly(login)));
        }
        match &error {
            kube::Error::Api(status) => {
                let text = printable(&status.message);
                match status.code {
                    401 => Self::Denied("the credential was refused (401)".into()),
                    403 => Self::Denied(text),
                    404 if status.details.as_ref().is_some_and(|it| it.kind == "namespaces") => Self::NoNamespace(text),
                    404 => Self::NotFound(text),
                    409 => Self::Conflict(text),
                    429 => {
                        let mut causes = status.details.iter().flat_map(|details| &details.causes);
                        let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
                        Self::Throttled(budget.map_or(text, |cause| printable(&cause.message)))
                    }
                    400..500 => Self::Refused(text),
                    // Server-side apply reports a field that does not fit the schema as an internal error.
                    _ if text.contains("failed to create typed patch object") => Self::Refused(text),
                    _ => Self::Unanswered(text),
                }
            }
            kube::Error::BuildRequest(_) | kube::Error::Discovery(_) => Self::Refused(root_cause(&error)),
            kube::Error::SerdeError(_) => Self::undecodable(),
            _ if is_about_certificates(&error) => Self::Denied(format!("TLS failed: {}", root_cause(&error))),
            _ => Self::Unanswered(root_cause(&error)),
        }
    }
}

/// kube's own text quotes what a login program printed, which is the credential.
fn discreetly(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => format!("the login program ended with {}", out.status),
        AuthError::AuthExecParse(_) | AuthError::ParseTokenKey(_) => "the login program printed no credential".into(),
        AuthError::AuthExec(_) => "the auth-provider failed".into(),
        other => printable(&other.to_string()),
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // `io::Error::source` skips the error that it wraps.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}

fn root_cause(error: &kube::Error) -> String {
    printable(&causes(error).last().map(ToString::to_string).unwrap_or_default())
}

/// A rotated CA or an expired client certificate locks Lifeboat out of a cluster that is alive.
fn is_about_certificates(error: &kube::Error) -> bool {
    use rustls::AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};
    causes(error).filter_map(|cause| cause.downcast_ref::<rustls::Error>()).any(|error| {
        matches!(
            error,
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(BadCertificate | CertificateExpired | CertificateRequired | UnknownCA)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Output;

    #[test]
    fn a_failed_login_is_a_refusal_and_quotes_no_output() {
        let out =
            || Box::new(Output { status: Default::default(), stdout: "hunter2".into(), stderr: "hunter2".into() });
        let login = || AuthError::AuthExecRun { cmd: "login".into(), out: out() };
        for error in [kube::Error::Auth(login()), kube::Error::Service(login().into())] {
            let failure = Failure::from(error);
            assert!(matches!(&failure, Failure::Denied(why) if !why.contains("hunter2")), "{failure:?}");
        }
    }
}
