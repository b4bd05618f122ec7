//! Serves one worker, or starts several as processes.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_distributed::{Worker, WorkerQueryContext};
use tonic::Request;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;
use warper_distributed::WorkerExt;

use crate::secret::{Secret, check_exposure};

/// Runs a worker: prints its URL, and serves for ever. A plan can read and write any file that the
/// process can, so an address beyond loopback needs a `secret`.
pub async fn serve(
    address: SocketAddr,
    memory: Option<usize>,
    secret: Option<Secret>,
) -> Result<()> {
    check_exposure(address, secret.as_ref())?;
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(bytes) = memory {
        runtime = runtime.with_memory_limit(bytes, 1.0);
    }
    let for_other_workers = secret.clone();
    let session = move |query: WorkerQueryContext| {
        let secret = for_other_workers.clone();
        async move {
            let builder = query.with_warper()?;
            Ok(match secret {
                Some(secret) => secret.sent_by(builder)?.build(),
                None => builder.build(),
            })
        }
    };
    let worker = Worker::from_session_builder(session).with_runtime_env(runtime.build_arc()?);

    let incoming = TcpIncoming::bind(address);
    let incoming = incoming.map_err(|e| exec_datafusion_err!("cannot listen on {address}: {e}"))?;
    println!("http://{}", incoming.local_addr()?);
    let check = move |request: Request<()>| {
        secret
            .iter()
            .try_for_each(|secret| secret.check(&request))?;
        Ok(request)
    };
    let server =
        Server::builder().add_service(InterceptedService::new(worker.into_worker_server(), check));
    let served = server
        .serve_with_incoming(incoming.with_nodelay(Some(true)))
        .await;
    served.map_err(|error| exec_datafusion_err!("the worker has stopped: {error}"))
}

/// A worker on loopback. It ends when this is dropped, or when this process ends.
#[derive(Debug)]
pub struct WorkerProcess {
    /// Its process.
    pub child: Child,
    /// Where it listens.
    pub url: Url,
}

impl WorkerProcess {
    /// `command` runs the `cluster` example.
    pub fn start(mut command: Command, memory: Option<usize>) -> Result<Self> {
        command.args(["worker", "--until-input-ends"]);
        command.args(memory.map(|bytes| format!("--memory={bytes}")));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        if let Some(output) = child.stdout.as_mut() {
            BufReader::new(output).read_line(&mut line)?;
        }
        let url = Url::parse(&line).map_err(|_| exec_datafusion_err!("a worker did not start"))?;
        Ok(Self { child, url })
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        // Both calls fail only if the process has already ended.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
