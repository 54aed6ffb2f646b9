//! The socket under lapin.
//!
//! RabbitMQ relays routing keys and properties that are not UTF-8 or that hold a NUL. lapin drops
//! the connection on reading the first and refuses to write the second, so one such message would
//! stop its queue for good. This layer rewrites its frames so that it arrives, marked, and can
//! become a dead letter.
//!
//! lapin also reads whatever comes, and the broker limits deliveries by count and not by size. So
//! this layer stops reading while too many bytes wait.

mod budget;
mod frames;
mod observed;

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::io::{AsyncRead, AsyncWrite};
use futures_util::{FutureExt, Stream};
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

pub use budget::{Account, Budget, Charge};
pub use observed::Observed;

use self::frames::Frames;

/// What is read is counted afterwards, so a connection can pass its budget by this much.
const LARGEST_READ: usize = 64 << 10;

/// Connects. Cancelling `cut` drops the socket, even if the broker has stopped answering. Nothing is written after that.
pub async fn connect(
    uri: AMQPUri,
    properties: ConnectionProperties,
    ca_pem: Option<String>,
    cut: CancellationToken,
    observed: Arc<Observed>,
) -> lapin::Result<Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), WireReactor(tokio.clone())));
    let tls = OwnedTLSConfig { identity: None, cert_chain: ca_pem };
    let dial = async move |uri: AMQPUri, _| {
        let socket =
            uri.connect_with_config_async(tls.as_ref(), &Runtime::new(tokio.clone())).await?;
        let (cut, until_cut) = (cut.clone(), Box::pin(cut.clone().cancelled_owned()));
        let frames = Frames::new(observed.clone());
        Ok(AsyncTcpStream::Plain(Wire { socket, cut, until_cut, frames }))
    };
    Connection::connector(uri, runtime, dial, properties).await
}

/// lapin takes the type of its socket from its reactor. This one is Tokio's in all else.
#[derive(Clone, Debug)]
struct WireReactor(Tokio);

impl Reactor for WireReactor {
    type TcpStream = Wire;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H: Read + Write + AsFd + AsRawFd + Send + 'static>(
        &self,
        socket: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        self.0.register(socket)
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    /// [`connect`] does the dialling, so that TLS lies below the wire and not above it.
    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Wire>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}

struct Wire {
    socket: AsyncTcpStream<<Tokio as Reactor>::TcpStream>,
    cut: CancellationToken,
    /// Wakes the reader.
    until_cut: Pin<Box<WaitForCancellationFutureOwned>>,
    frames: Frames,
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.frames.observed().account.lift_limit();
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.until_cut.poll_unpin(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        loop {
            if let taken @ 1.. = self.frames.take(out) {
                return Poll::Ready(Ok(taken));
            }
            ready!(self.frames.observed().account.poll_room(cx));
            let most = out.len().min(LARGEST_READ);
            match ready!(Pin::new(&mut self.socket).poll_read(cx, &mut out[..most]))? {
                0 => return Poll::Ready(Ok(0)),
                read => self.frames.put(&out[..read]),
            }
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.cut.is_cancelled() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.socket).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}
