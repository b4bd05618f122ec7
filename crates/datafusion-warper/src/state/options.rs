//! Checks the options of a store, which `object_store` would drop in silence if misspelt.

use std::time::Duration;

use object_store::ObjectStoreScheme;
use url::Url;

use super::StateError;

const TIMEOUT_KEYS: [&str; 2] = ["timeout", "aws_timeout"];

/// How long a store is waited for. Learning pauses meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Timeouts {
    pub list: Duration,
    pub transfer: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            list: Duration::from_secs(5),
            transfer: Duration::from_secs(60),
        }
    }
}

/// Refuses an option that the store at `url` would ignore. `url` is `None` for a local folder. The
/// names of environment variables are let through, so that an app can pass `std::env::vars()`.
pub(super) fn check(url: Option<&Url>, options: &[(String, String)]) -> Result<(), StateError> {
    use ObjectStoreScheme::{AmazonS3, Local};
    let is_variable = |key| std::env::vars_os().any(|(name, _)| name.eq_ignore_ascii_case(key));
    let scheme = url.and_then(|url| ObjectStoreScheme::parse(url).ok());
    let mut keys = options.iter().map(|(key, _)| key);
    let refusal = match scheme {
        // The same options may be given with a folder in development and S3 in production.
        None | Some((AmazonS3 | Local, _)) => keys
            .find(|key| is_unknown_to_s3(key) && !is_variable(*key))
            .map(|key| format!("'{key}' is not an option of an S3 store")),
        Some(_) => keys.find(|key| !is_variable(*key)).map(|key| {
            format!("only S3's options can be checked, so '{key}' needs `StateStore::new`")
        }),
    };
    refusal.map_or(Ok(()), |why| Err(StateError::Location(why)))
}

#[cfg(feature = "s3")]
fn is_unknown_to_s3(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.parse::<object_store::aws::AmazonS3ConfigKey>().is_err()
}

/// Without the feature, an `s3://` URL is refused whatever its options.
#[cfg(not(feature = "s3"))]
fn is_unknown_to_s3(_: &str) -> bool {
    false
}

/// The app's `timeout` option, or the default. The default is added to `options`, because the
/// HTTP client would otherwise end a transfer at 30 s.
pub(super) fn agree_timeouts(options: &mut Vec<(String, String)>) -> Result<Timeouts, StateError> {
    let is_timeout = |key: &str| TIMEOUT_KEYS.contains(&key.to_ascii_lowercase().as_str());
    let Some((key, value)) = options.iter().rfind(|(key, _)| is_timeout(key)) else {
        let timeouts = Timeouts::default();
        let seconds = timeouts.transfer.as_secs();
        options.push((TIMEOUT_KEYS[0].into(), format!("{seconds}s")));
        return Ok(timeouts);
    };
    let time = humantime::parse_duration(value)
        .map_err(|_| StateError::Location(format!("'{key}' must be a time such as 90s")))?;
    Ok(Timeouts {
        list: time,
        transfer: time,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_waits_as_long_as_warper_does() {
        let mut options = Vec::new();
        assert_eq!(agree_timeouts(&mut options).unwrap(), Timeouts::default());
        assert_eq!(options, [("timeout".into(), "60s".into())]);

        let mut options = vec![("AWS_TIMEOUT".into(), "5m".into())];
        assert_eq!(
            agree_timeouts(&mut options).unwrap().transfer.as_secs(),
            300
        );
        assert_eq!(options.len(), 1);
    }
}
