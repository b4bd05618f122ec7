use std::process::Command;

use datafusion::prelude::SessionContext;
use warper_examples::secret::{Secret, VARIABLE, check_exposure};
use warper_examples::workers::WorkerProcess;

use super::{PROGRAM, Workers, eager, shop};
use crate::support::{text, try_run};

const SECRET: &str = "only-the-tests-know-this";

#[test]
fn only_loopback_may_go_without_a_secret() {
    let secret = Secret::new(SECRET).unwrap();
    for (address, is_loopback) in [
        ("127.0.0.1:0", true),
        ("[::1]:0", true),
        ("0.0.0.0:0", false),
        ("[::]:0", false),
        ("192.0.2.1:0", false),
    ] {
        let address = address.parse().unwrap();
        let refusal = check_exposure(address, None).err();
        assert_eq!(refusal.is_none(), is_loopback, "{address}");
        assert!(refusal.is_none_or(|error| error.to_string().contains(VARIABLE)));
        check_exposure(address, Some(&secret)).unwrap();
    }
    for weak in ["", "short", "long enough, but with spaces"] {
        assert!(Secret::new(weak).is_err());
    }
    assert!(!format!("{secret:?}").contains(SECRET));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn workers_with_a_secret_serve_only_those_who_send_it() {
    let (local, _folder) = shop().await;
    let processes = [(); 3].map(|()| {
        let mut command = Command::new(PROGRAM);
        command.env(VARIABLE, SECRET);
        WorkerProcess::start(command, None).unwrap()
    });
    let workers = Workers {
        processes,
        memory: None,
    };
    let session = |secret: Option<&str>| {
        let state = match secret {
            Some(text) => Secret::new(text).unwrap().sent_by(local.state()).unwrap(),
            None => local.state(),
        };
        workers.session(&SessionContext::from(state), Some(&eager()))
    };
    // Its shuffles make the workers call each other.
    let sql = "SELECT count(*) FROM (SELECT item FROM sales GROUP BY item HAVING count(DISTINCT price) > 0)";
    assert_eq!(text(&session(Some(SECRET)), sql).await, "500");
    for secret in [None, Some("only-the-tests-know-that")] {
        let error = try_run(&session(secret), sql)
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(VARIABLE) && !error.contains(SECRET),
            "{error}"
        );
    }
}
