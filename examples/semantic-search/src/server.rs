//! Starting and stopping the server.

use std::io;
use std::net::Ipv4Addr;
use std::num::NonZero;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

use crate::batcher::{self, Totals};
use crate::routes::router;

/// How long the requests in flight have to finish, at a stop.
const PATIENCE: Duration = Duration::from_secs(10);

/// Serves `embed` on a port of the loopback address, or on any free one for 0. At most `queue`
/// requests wait for the model.
#[pyclass]
#[derive(Debug)]
pub struct Server {
    #[pyo3(get)]
    port: u16,
    running: Option<Running>,
}

#[derive(Debug)]
struct Running {
    stop: oneshot::Sender<()>,
    serving: tokio::task::JoinHandle<io::Result<()>>,
    runtime: Runtime,
    batcher: JoinHandle<Totals>,
}

#[pymethods]
impl Server {
    #[new]
    #[pyo3(signature = (embed, port, queue=256.try_into().unwrap()))]
    fn new(py: Python<'_>, embed: Py<PyAny>, port: u16, queue: NonZero<u16>) -> PyResult<Self> {
        rtorchptr_ext::python::init(py)?;
        let runtime = Runtime::new()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, port)))?;
        let port = listener.local_addr()?.port();
        let ((sender, requests), (stop, stopped)) =
            (mpsc::channel(queue.get().into()), oneshot::channel());
        // As large as that of a Python thread.
        let batcher = thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(move || batcher::run(&embed, requests))?;
        let serving = axum::serve(listener, router(sender))
            .with_graceful_shutdown(async { _ = stopped.await });
        let serving = runtime.spawn(serving.into_future());
        Ok(Self { port, running: Some(Running { stop, serving, runtime, batcher }) })
    }

    /// Takes no new requests, and answers those in flight.
    fn stop(&mut self, py: Python<'_>) -> PyResult<Totals> {
        let Running { stop, serving, runtime, batcher } =
            self.running.take().ok_or_else(|| PyValueError::new_err("the server has stopped"))?;
        drop(stop);
        Ok(py.detach(|| {
            runtime.block_on(async { tokio::time::timeout(PATIENCE, serving).await.ok() });
            // This closes the queue.
            drop(runtime);
            batcher.join().expect("the batcher does not panic")
        }))
    }
}
