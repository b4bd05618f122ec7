//! The secret that a cluster's processes share.

use std::net::SocketAddr;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion_distributed::DistributedExt;
use subtle::ConstantTimeEq;
use tonic::codegen::http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use tonic::{Request, Status};

/// The environment variable that holds the secret. It is not an argument, since other users could
/// read a command line.
pub const VARIABLE: &str = "WARPER_CLUSTER_SECRET";
/// The shortest secret allowed, since nothing limits the rate of guesses.
const MIN_CHARACTERS: usize = 16;

/// A shared secret. A worker that has one serves only the requests that carry it. It is sent
/// unencrypted.
#[derive(Clone, Debug)]
pub struct Secret(HeaderValue);

impl Secret {
    /// Fails if `text` is short, or could not be sent.
    pub fn new(text: &str) -> Result<Self> {
        let is_sound =
            text.len() >= MIN_CHARACTERS && text.bytes().all(|byte| byte.is_ascii_graphic());
        let header = HeaderValue::try_from(format!("Bearer {text}"))
            .ok()
            .filter(|_| is_sound);
        let mut header = header.ok_or_else(|| {
            config_datafusion_err!(
                "{VARIABLE} needs at least {MIN_CHARACTERS} ASCII characters, and no space"
            )
        })?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    /// `None` if [`VARIABLE`] is not set.
    pub fn from_env() -> Result<Option<Self>> {
        let text = std::env::var_os(VARIABLE);
        text.map(|text| Self::new(&text.to_string_lossy()))
            .transpose()
    }

    /// Has a session send the secret with its requests to workers.
    pub fn sent_by<T: DistributedExt>(&self, session: T) -> Result<T> {
        session.with_distributed_passthrough_headers(HeaderMap::from_iter([(
            AUTHORIZATION,
            self.0.clone(),
        )]))
    }

    pub(crate) fn check(&self, request: &Request<()>) -> Result<(), Status> {
        let sent = request.metadata().get(AUTHORIZATION.as_str());
        match sent.is_some_and(|sent| sent.as_bytes().ct_eq(self.0.as_bytes()).into()) {
            true => Ok(()),
            false => Err(Status::unauthenticated(format!(
                "{VARIABLE} is not that of the worker"
            ))),
        }
    }
}

/// Fails if a worker at `address` would serve other machines without asking for a secret.
pub fn check_exposure(address: SocketAddr, secret: Option<&Secret>) -> Result<()> {
    match secret.is_some() || address.ip().to_canonical().is_loopback() {
        true => Ok(()),
        false => config_err!(
            "whoever reaches {address} could read and write this user's files; \
            set {VARIABLE} to one secret on the coordinator and on every worker"
        ),
    }
}
